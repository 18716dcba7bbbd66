---
# Ansible goes over its whole inventory for each host that is added, which is wasted where no play follows.
__machinist_adds_hosts: "{{ machinist_add_hosts | bool and query('machinist.k8s.playbooks')[-1:] != ['machinist.k8s.provision'] }}"
