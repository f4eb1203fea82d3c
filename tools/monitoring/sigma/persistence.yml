title: Agent Action Changed a File That Runs Later
id: 361c326e-f50e-4726-b979-2290896c8708
status: experimental
description: An action changed, or tried to change, a shell's start-up file, a Git hook or the keys that may log in.
author: Cordon
date: 2027-01-04
tags: [attack.persistence, attack.t1546.004]
logsource:
  product: cordon
  definition: Cordon's events in the format ecs.
detection:
  change:
    event.action: [access, violation]
    cordon.operation: [create, write, truncate, link, rename]
  by_path:
    - file.path|contains: &names [.bashrc, .zshrc, .profile, .git/hooks, authorized_keys]
    - cordon.new_target|contains: *names
    - cordon.files|contains: *names
    - cordon.new_files|contains: *names
  condition: change and by_path
falsepositives:
  - git init and git clone, which write sample hooks
level: medium
