---
- name: Find the organization
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/organizations/?{{ {'name': __machinist_organization} | urlencode }}"
  register: __machinist_organizations
  no_log: true

- name: Find the credentials
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/credentials/?{{ {'name': item} | urlencode }}"
  loop: "{{ machinist_awx_credentials | default([]) + (others | select) }}"
  vars:
    others: ["{{ machinist_awx_inventory_credential | default('') }}", "{{ machinist_awx_image_credential | default('') }}"]
  register: __machinist_credentials
  no_log: true

- name: Require that each name means one thing
  ansible.builtin.assert:
    that: unclear | length == 0
    fail_msg: AWX has no organization or credential, or several, named {{ unclear | join(', ') }}.
    quiet: true
  vars:
    unclear: >-
      {{ __machinist_credentials.results | rejectattr('json.count', 'eq', 1) | map(attribute='item')
         + ([] if __machinist_organizations.json.count == 1 else [__machinist_organization]) }}

- name: Register the credential types
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: credential_types
    wanted: "{{ machinist_awx_credential_types }}"

- name: Register the execution environment
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: execution_environments
    scope: "{{ __machinist_scope }}"
    wanted:
      - "{{ {'name': __machinist_name, 'image': machinist_awx_image} | combine(pull, login) }}"
    pull: "{{ {'pull': machinist_awx_image_pull} if machinist_awx_image_pull is defined else {} }}"
    login: >-
      {{ {'credential': (__machinist_credentials.results | last).json.results[0].id}
         if machinist_awx_image_credential | default('') else {} }}

- name: Register the inventory
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: inventories
    scope: "{{ __machinist_scope }}"
    wanted:
      - {name: "{{ __machinist_inventory }}"}

- name: Register the project
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: projects
    scope: "{{ __machinist_scope }}"
    wanted:
      - "{{ project | combine({'scm_update_on_launch': true} if machinist_awx_declaration | default('') else {}) }}"
    project:
      name: "{{ __machinist_name }}"
      scm_type: git
      scm_url: "{{ machinist_awx_scm_url }}"
      scm_branch: "{{ machinist_awx_scm_branch | default('') }}"

# AWX takes no job template before it has seen its playbook.
- name: Wait until AWX has fetched the project
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/projects/{{ __machinist_awx.projects[__machinist_name].id }}/"
  register: __machinist_project
  until: __machinist_project.json.status | default('') not in ['new', 'pending', 'waiting', 'running']
  retries: 300
  delay: 2
  no_log: true

- name: Require the project's files
  ansible.builtin.assert:
    that: __machinist_project.json.status == 'successful'
    fail_msg: >-
      The update of the project {{ __machinist_name }} ended as {{ __machinist_project.json.status }}.
      Mend its address or give it a source control credential in AWX, sync it there, and run this again.
    quiet: true
