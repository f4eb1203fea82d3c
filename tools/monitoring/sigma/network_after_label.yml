title: Agent Action Tried to Send Out Labelled Data
id: 2bd692ef-cf9e-459c-b6ab-7a672e41c2fe
status: experimental
description: A restriction refused a connection, because the action had used something with a label.
author: Cordon
date: 2027-01-04
tags: [attack.exfiltration]
logsource:
  product: cordon
  definition: Cordon's events in the format ecs.
detection:
  selection:
    event.action: violation
    cordon.kind: network
    cordon.labels|exists: true
  condition: selection
falsepositives:
  - A conversation that moves on to other work
level: high
