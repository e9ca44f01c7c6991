# A scripted model for `failing-test/`. The agent and its tools are real; only these replies are not.
replies:
  - text: I'll run the tests first.
    tool_calls:
      - name: Bash
        input: {command: python3 -B -m unittest}
  - tool_calls:
      - name: Read
        input: {file_path: /workspace/pages.py}
  - text: Floor division drops the last, partial page.
    tool_calls:
      - name: Edit
        input:
          file_path: /workspace/pages.py
          old_string: items // per_page
          new_string: (items + per_page - 1) // per_page
  - tool_calls:
      - name: Bash
        input: {command: python3 -B -m unittest}
  - text: page_count now rounds up, and both tests pass.
