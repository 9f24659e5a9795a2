# The toolchain is not part of the public API, so this suite links the static library.
suites += {'toolchain': {'dependencies': [internal_dep], 'sources': files(
  'shared_object_test.cpp',
)}}
