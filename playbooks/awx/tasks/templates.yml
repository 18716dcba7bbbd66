---
- name: Read the job templates, whose other extra variables stay
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/job_templates/?page_size=200&project={{ __machinist_awx.projects[__machinist_name].id }}"
  register: __machinist_earlier
  no_log: true

- name: Describe the job templates
  ansible.builtin.set_fact:
    __machinist_described: "{{ __machinist_described | default([]) + [template] }}"
    __machinist_asked: "{{ __machinist_asked | default({}) | combine({item.key: questions}) }}"
  vars:
    guarded: "{{ machinist_awx_confirm_by_workflow | default(false) | bool and item.key in machinist_awx_guarded.jobs }}"
    questions: "{{ item.value.questions | reject('in', machinist_awx_guarded.questions if guarded else []) }}"
    variables:
      - "{{ {'machinist_declaration_file': machinist_awx_declaration} if machinist_awx_declaration | default('') else {} }}"
      - "{{ {'machinist_awx_api_path': machinist_awx_api_path} if machinist_awx_api_path is defined else {} }}"
      - "{{ {'machinist_confirm': ''} if guarded else {} }}"
    earlier: "{{ __machinist_earlier.json.results | selectattr('name', 'eq', __machinist_name ~ ' ' ~ item.key) | first | default({}) }}"
    theirs: "{{ earlier.extra_vars | default('', true) | from_yaml or {} }}"
    all: "{{ theirs | dict2items | rejectattr('key', 'in', ['machinist_declaration_file', 'machinist_confirm']) | items2dict | combine(variables) }}"
    template:
      name: "{{ __machinist_name }} {{ item.key }}"
      description: "{{ item.value.description }}"
      playbook: "{{ machinist_awx_playbooks | default('playbooks/awx') }}/{{ item.key }}.yml"
      inventory: "{{ __machinist_awx.inventories[__machinist_inventory].id }}"
      execution_environment: "{{ __machinist_awx.execution_environments[__machinist_name].id }}"
      survey_enabled: "{{ questions | length > 0 }}"
      extra_vars: "{{ earlier.extra_vars | default('') if all == theirs else all | to_json(sort_keys=true) }}"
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
  loop: "{{ __machinist_asked | combine({'': __machinist_asked.plan}) | dict2items | selectattr('value') }}"
  register: __machinist_surveys
  no_log: true

- name: Write the surveys
  ansible.builtin.uri:
    url: "{{ item.url }}"
    method: POST
    body: {name: "", description: "", spec: "{{ questions }}"}
  vars:
    questions: "{{ item.item.value | map('extract', machinist_awx_questions) }}"
  loop: "{{ __machinist_surveys.results }}"
  when: item.json.spec | default([]) != questions
  changed_when: true
  no_log: true
