---
- name: Describe the job templates
  ansible.builtin.set_fact:
    __machinist_described: "{{ __machinist_described | default([]) + [template] }}"
  vars:
    template:
      name: "{{ __machinist_name }} {{ item.key }}"
      description: "{{ item.value.description }}"
      playbook: "{{ machinist_awx_playbooks | default('playbooks/awx') }}/{{ item.key }}.yml"
      inventory: "{{ __machinist_awx.inventories[__machinist_inventory].id }}"
      execution_environment: "{{ __machinist_awx.execution_environments[__machinist_name].id }}"
      survey_enabled: "{{ item.value.questions | length > 0 }}"
  loop: "{{ machinist_awx_jobs | dict2items }}"
  loop_control:
    label: "{{ item.key }}"

- name: Register the job templates
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: job_templates
    scope:
      project: "{{ __machinist_awx.projects[__machinist_name].id }}"
    wanted: "{{ __machinist_described }}"

- name: Register the workflow
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: workflow_job_templates
    scope: "{{ __machinist_scope }}"
    wanted:
      - {name: "{{ __machinist_name }}", description: "Plan, approve, apply.", survey_enabled: true}

- name: Give the job templates their credentials
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/job_templates/{{ item.0.id }}/credentials/"
    method: POST
    body: {id: "{{ item.1 }}"}
    status_code: 204
  loop: "{{ __machinist_awx.job_templates.values() | product(of_jobs | map(attribute='json.results.0.id')) }}"
  vars:
    of_jobs: "{{ __machinist_credentials.results | selectattr('item', 'in', machinist_awx_credentials | default([])) }}"
  when: item.1 not in item.0.summary_fields.credentials | default([]) | map(attribute='id')
  changed_when: true
  no_log: true

- name: Read the surveys
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/{{ kind }}/{{ __machinist_awx[kind][template].id }}/survey_spec/"
  vars:
    kind: "{{ 'job_templates' if item.key else 'workflow_job_templates' }}"
    template: "{{ (__machinist_name ~ ' ' ~ item.key) | trim }}"
  loop: "{{ machinist_awx_jobs | combine({'': machinist_awx_jobs.plan}) | dict2items | selectattr('value.questions') }}"
  register: __machinist_surveys
  no_log: true

- name: Write the surveys
  ansible.builtin.uri:
    url: "{{ item.url }}"
    method: POST
    body: {name: "", description: "", spec: "{{ questions }}"}
  vars:
    questions: "{{ item.item.value.questions | map('extract', machinist_awx_questions) }}"
  loop: "{{ __machinist_surveys.results }}"
  when: item.json.spec | default([]) != questions
  changed_when: true
  no_log: true
