# Only in the build that ./run configures.
if '-fsanitize=fuzzer-no-link' in get_option('cpp_args')
  foreach fuzzer : ['archive_fuzzer', 'rules_fuzzer', 'socket_fuzzer', 'text_fuzzer']
    executable(fuzzer, fuzzer + '.cpp',
      dependencies: [saved_text, report_builder, reports],
      link_args: '-fsanitize=fuzzer')
  endforeach
endif
