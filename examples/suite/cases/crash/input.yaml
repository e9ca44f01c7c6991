change: Opening an empty file no longer crashes the editor
ticket: ED-41
