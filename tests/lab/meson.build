subdir('programs')
