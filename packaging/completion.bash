# shellcheck shell=bash
# Completion for the warpverbs command. Its words come from --help, so they cannot go out of date.

_warpverbs() {
  local program=${COMP_WORDS[0]/#\~/$HOME} command=${COMP_WORDS[1]} word=${COMP_WORDS[COMP_CWORD]}
  local flag=${COMP_WORDS[COMP_CWORD - 1]} help form words=''
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    words="--help --version $("$program" --help | awk 'on { print $1 } /^(Subcommands|SUBCOMMANDS):/ { on = 1 }')"
  elif [[ $command == run ]]; then
    if ((COMP_CWORD == 2)) || [[ $COMP_CWORD == 3 && $flag == -- ]]; then
      mapfile -t COMPREPLY < <(compgen -c -- "$word")
    fi
    return
  elif help=$("$program" "$command" --help 2>/dev/null); then
    # Bash makes three words of --flag=value.
    if [[ $word == = ]]; then word=''; elif [[ $flag == = ]]; then flag=${COMP_WORDS[COMP_CWORD - 2]}; fi
    form=$(flag=$flag awk '$1 == ENVIRON["flag"] && index($0, $1 " " $2) { print $2; exit }' <<<"$help")
    if [[ $flag == --* && -n $form ]]; then
      [[ $form =~ [A-Z] ]] || words=${form//|/ }
    elif [[ $word == -* ]]; then
      words=$(grep -Eo '^ +(-h, *)?--[a-z-]+' <<<"$help" | grep -Eo -- '--[a-z-]+')
    else
      # The choices of a test or a scenario: "a, b (a remark) or c".
      words=$(sed -En '/^ +(TEST|SCENARIO) /{s///; s/\([^)]*\)|,| or / /g; p}' <<<"$help")
    fi
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _warpverbs warpverbs
