---
- name: Write the declaration of a cluster
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Write the declaration of a cluster
      ansible.builtin.import_role:
        name: machinist.k8s.discover

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            text: "{{ machinist_discover.text }}"
