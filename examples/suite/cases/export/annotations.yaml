must_mention: [ED-57, CSV]
