with_lines = declare_dependency(compile_args: '-g1')
suites += {'errors': {'dependencies': [tapeflow_dep, with_lines], 'sources': files(
  'changed_members_test.cpp',
  'location_test.cpp',
  'replaced_parts_test.cpp',
  'unlisted_members_test.cpp',
)}}
