title: Agent Action Tried to Read Credentials
id: 4c40bd07-f029-4329-8130-775e33debed2
status: experimental
description: An action was refused a file that holds keys or tokens, as after a prompt injection.
author: Cordon
date: 2027-01-04
tags: [attack.credential-access, attack.t1552.001]
logsource:
  product: cordon
  definition: Cordon's events in the format ecs.
detection:
  refused:
    event.action: violation
    cordon.operation: [read, list]
  credentials:
    file.path|contains: [/.ssh, /.aws, /.kube/config, /.netrc, /.git-credentials, /.config/gcloud]
  condition: refused and credentials
falsepositives:
  - A tool that looks for its own configuration
level: high
