title: Cordon Controller Started Without BPF LSM
id: 46d66c24-91be-465e-9a11-121af2ac576a
status: experimental
description: The cell and Landlock enforce in the kernel's place. Use this where every host should have BPF LSM.
author: Cordon
date: 2027-01-04
logsource:
  product: cordon
  definition: Cordon's events in the format ecs.
detection:
  start:
    event.action: controller_start
  kernel:
    cordon.enforcers|contains: bpf-lsm
  condition: start and not kernel
falsepositives:
  - A host whose kernel has no BPF LSM
level: medium
