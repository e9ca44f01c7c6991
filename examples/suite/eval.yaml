# From this folder: cofferdam eval. With no key, add --script claude.script.yaml.
execution:
  skill: release-note
  arguments: "{change} ({ticket})"
  timeout: 300
runner:
  plugin_dirs: [plugin]
models:
  skill: claude-sonnet-4-6
  judge: claude-haiku-4-5
dataset:
  path: cases
outputs:
  - path: notes
judges:
  - name: complete
    check: |
      note = outputs["files"].get("notes/release.md", "")
      missing = [word for word in outputs["annotations"]["must_mention"] if word not in note]
      return not missing, f"it lacks {missing}" if missing else "it has all that it must"
  - name: clear
    prompt: |
      How clear is this release note to someone who is no programmer?
      {{ outputs }}
thresholds:
  complete: {min_pass_rate: 1.0}
  clear: {min_mean: 3.5}
