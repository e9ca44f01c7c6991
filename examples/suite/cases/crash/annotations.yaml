must_mention: [ED-41, empty]
