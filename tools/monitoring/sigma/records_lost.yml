title: Cordon Lost Records or a Controller
id: 1a5606aa-b9ae-4d9a-883a-76adc42bbac8
status: experimental
description: The log has a gap, or a controller ended without recording the end of its actions.
author: Cordon
date: 2027-01-04
tags: [attack.defense-evasion, attack.t1562.001]
logsource:
  product: cordon
  definition: Cordon's events in the format ecs.
detection:
  gap:
    event.action: gap
  killed:
    event.action: [controller_stop, action_end]
    cordon.status: lost
  condition: gap or killed
falsepositives:
  - A power cut, or a full disk
level: high
