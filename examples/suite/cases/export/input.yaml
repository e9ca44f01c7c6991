change: Tables can be exported as CSV
ticket: ED-57
