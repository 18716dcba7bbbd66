---
# Each task changes the plan and so its digest. cluster_plan has checked the approval, which the name carries on.
__machinist_approval: "{{ machinist_plan.name if machinist_plan.needs_confirmation | length > 0 else '' }}"
# Ansible goes over its whole inventory for each host that is added, which is wasted where no play follows.
__machinist_play_may_follow: "{{ query('machinist.k8s.playbooks')[-1:] != ['machinist.k8s.provision'] }}"
__machinist_adds_hosts: "{{ machinist_add_hosts | bool and __machinist_play_may_follow }}"
__machinist_ends_with_bootstrap: >-
  {{ machinist_plan.tasks.bootstrap and (machinist_plan.tasks.create_later + machinist_plan.tasks.remove) | length == 0 }}
