events = declare_dependency(
  include_directories: root,
  link_with: static_library('events',
    'address.cpp',
    'event.cpp',
    'name.cpp',
    'status.cpp',
    'stored_event.cpp',
    'text.cpp',
    'time_text.cpp',
    'wire.cpp',
    include_directories: root,
    override_options: file_by_file,
    gnu_symbol_visibility: 'hidden'))
