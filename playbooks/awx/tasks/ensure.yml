---
# Makes the objects `wanted` exist in the list `kind`, narrowed by `scope`, with at least their fields.
# Afterwards __machinist_awx[kind] has them by their `key`.
- name: List the {{ kind }}
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/{{ kind }}/?{{ scope | default({}) | combine(only_wanted) | urlencode }}"
  vars:
    only_wanted: "{{ {key | default('name') ~ '__in': wanted | map(attribute=key | default('name')) | join(',')} }}"
  register: __machinist_listed
  no_log: true

- name: Create or change the {{ kind }}
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/{{ kind }}/{{ present.id ~ '/' if present else '' }}"
    method: "{{ 'PATCH' if present else 'POST' }}"
    body: "{{ item | combine(scope | default({})) }}"
    status_code: [200, 201]
  vars:
    field: "{{ key | default('name') }}"
    present: "{{ __machinist_listed.json.results | selectattr(field, 'eq', item[field]) | first | default({}) }}"
    # AWX never shows a secret again.
    hidden: "{{ present.notification_configuration | default({}) | dict2items | selectattr('value', 'eq', '$encrypted$') | items2dict }}"
    seen: "{{ item | combine({'notification_configuration': hidden} if hidden else {}, recursive=true) }}"
  loop: "{{ wanted }}"
  when: present | combine(seen, recursive=kind == 'notification_templates') != present
  changed_when: true
  register: __machinist_written
  no_log: true

- name: Remember the {{ kind }}
  ansible.builtin.set_fact:
    __machinist_awx: "{{ __machinist_awx | default({}) | combine({kind: dict(all | map(attribute=key | default('name')) | zip(all))}) }}"
  vars:
    all: "{{ __machinist_listed.json.results + __machinist_written.results | selectattr('json', 'defined') | map(attribute='json') }}"
