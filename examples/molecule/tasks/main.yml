---
- name: Greet whoever logs in
  ansible.builtin.copy:
    content: "Welcome to {{ inventory_hostname }}.\n"
    dest: /etc/motd
    mode: "0644"
