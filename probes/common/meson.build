common = declare_dependency(
  include_directories: root,
  dependencies: threads,
  link_with: static_library('common',
    'child_process.cpp',
    'files.cpp',
    'gid_table.cpp',
    'network.cpp',
    'pod_names.cpp',
    'procfs.cpp',
    'unix_socket.cpp',
    include_directories: root,
    override_options: file_by_file,
    gnu_symbol_visibility: 'hidden'))
