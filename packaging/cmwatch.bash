# shellcheck shell=bash
# Completion for cmwatch. Subcommands and options come from its own --help.

_cmwatch() {
  local current=$2 previous=$3 subcommand=${COMP_WORDS[1]} words i
  for ((i = 2; i < COMP_CWORD; i++)); do
    if [[ $subcommand == run && ${COMP_WORDS[i]} == -- ]]; then
      _command_offset $((i + 1))
      return
    fi
  done
  if ((COMP_CWORD == 1)); then
    words="--help --version $("$1" --help | sed -n '/^Subcommands:/,$s/^  \([a-z-]*\) .*/\1/p')"
  elif [[ $current == -* ]]; then
    words=$("$1" "$subcommand" --help 2>/dev/null | sed -n 's/^  \(-.,\)\?\(--[a-z-]*\).*/\2/p')
  elif [[ $previous =~ ^--[a-z-]+$ ]]; then
    words=$("$1" "$subcommand" --help 2>/dev/null | sed -n "s/^  $previous [A-Z:]*{\(.*\)}.*/\1/p" | tr , ' ')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _cmwatch cmwatch
