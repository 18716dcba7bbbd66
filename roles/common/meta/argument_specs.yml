---
argument_specs:
  about:
    short_description: What the other roles share
    description:
      - It picks one host of the play for each cluster, and runs C(machinist_tasks) at the pauses of a run.
      - It is not for playbooks, and may change in any release.
