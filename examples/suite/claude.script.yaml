# Stands in for the model. Each request gets the replies of the first `when` that it holds, or else the last ones.
conversations:
  - when: How clear
    replies:
      - tool_calls: [{name: submit_score, input: {rationale: Short and plain., score: 4}}]
  - when: ED-41
    replies:
      - tool_calls: [{name: Bash, input: {command: "printf '# A crash is fixed\\n\\nYou can open an empty file again (ED-41).\\n' > notes/release.md"}}]
      - text: The note is written.
replies:
  - tool_calls: [{name: Bash, input: {command: "printf '# Export\\n\\nYou can save a table as CSV (ED-57).\\n' > notes/release.md"}}]
  - text: The note is written.
