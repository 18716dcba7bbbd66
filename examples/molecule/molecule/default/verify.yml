---
- name: Check the result
  hosts: machinist
  gather_facts: false
  tasks:
    - name: The greeting names the machine
      ansible.builtin.command: cat /etc/motd
      register: greeting
      changed_when: false
      failed_when: inventory_hostname not in greeting.stdout
