project('cmwatch', 'cpp',
  version: '0.2.0',
  meson_version: '>= 1.0',
  # Most of a file's compile time is its headers, so a library's files are compiled a dozen at a time.
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=debugoptimized', 'unity=on', 'unity_size=12'])

cpp = meson.get_compiler('cpp')
add_project_arguments('-Wshadow', '-fno-plt', '-DCMWATCH_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')
# GCC takes each file of a unity build for a header.
add_project_arguments(cpp.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')

# Every include is written from the top of the tree, so the include rules can be checked by path.
root = include_directories('.')
threads = dependency('threads')
rdmacm = dependency('librdmacm')
ibverbs = dependency('libibverbs')

# For what loads into applications, so that the linker takes only the files that it needs, and for the dialects.
file_by_file = ['unity=off']

module_dir = get_option('libdir') / 'cmwatch'
# From the installed executable to our libraries, whatever the prefix.
library_rpath = '$ORIGIN/..' / get_option('libdir')

subdir('probes')
subdir('agent/model')
subdir('exporters')
subdir('agent')
subdir('dashboards')
subdir('packaging')
if get_option('tests')
  subdir('tests')
endif
