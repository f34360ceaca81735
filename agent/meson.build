subdir('analysis')
subdir('sources')
subdir('cli')
subdir('plugin')
