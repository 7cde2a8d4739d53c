# shellcheck shell=bash
# Completion for all the vpipe programs. It reads their --help, so that it has no list of options.

# _vpipe_add_matches WORD...: adds each WORD that starts with $cur to COMPREPLY.
_vpipe_add_matches() {
	local word
	for word; do
		[[ $word != "$cur"* ]] || COMPREPLY+=("$word")
	done
	[[ ${#COMPREPLY[@]} != 1 || ${COMPREPLY[0]} != *: ]] || compopt -o nospace
}

# _vpipe_complete_value PLACEHOLDER
_vpipe_complete_value() {
	local interfaces=(/sys/class/net/*/)
	interfaces=("${interfaces[@]%/}")
	case $1 in
	FILE) _filedir ;;
	DIR*) _filedir -d ;;
	COMMAND) mapfile -t COMPREPLY < <(compgen -c -- "$cur") ;;
	HOSTS) _known_hosts_real -a -- "$cur" ;;
	ADDR) [[ $cur != */* ]] || _filedir ;;
	INTERFACE) _vpipe_add_matches "${interfaces[@]##*/}" ;;
	*%INTERFACE*)
		cur=${cur##*:} # the shell replaces only what follows a colon
		[[ $cur != *%* ]] || _vpipe_add_matches "${interfaces[@]/#*\//${cur%\%*}%}"
		;;
	[a-z]*\|*) _vpipe_add_matches "${1%|*}" "${1#*|}" ;;
	esac
}

# _vpipe_complete_operand HELP
_vpipe_complete_operand() {
	if [[ $1 == *HOSTS* ]]; then
		_vpipe_complete_value COMMAND
		return
	fi
	if [[ $cur != *=* ]]; then
		[[ $1 != *SOURCE* ]] || _filedir
		return
	fi
	cur=${cur#*=}
	_filedir
	case $1 in
	*listen:ADDR*) _vpipe_add_matches exec: listen: connect: ;;
	*SOURCE*) _vpipe_add_matches exec: ;;
	*SINK*) _vpipe_add_matches exec: connect: ;;
	esac
}

_vpipe() {
	# shellcheck disable=SC2034
	local words cword
	local cur prev help line i options=()
	local -A values=()
	local option_regex='^  (-.,|   ) (--[a-z-]+)( ([^ ]+))?'

	_init_completion -n =: || return
	for ((i = 1; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
			_command_offset $((i + 1))
			return
		fi
	done
	help=$("$1" --help 2>/dev/null)
	while IFS= read -r line; do
		[[ $line =~ $option_regex ]] || continue
		options+=("${BASH_REMATCH[2]}")
		values[${BASH_REMATCH[2]}]=${BASH_REMATCH[4]}
		values[${BASH_REMATCH[1]%,}]=${BASH_REMATCH[4]}
	done <<<"$help"

	# In a cluster of short options the last takes the value, unless the rest is the first one's
	# value.
	[[ $prev != -[!-]?* || ${values[${prev:0:2}]-} ]] || prev=-${prev: -1}
	if [[ $prev == -* && ${values[$prev]-} ]]; then
		_vpipe_complete_value "${values[$prev]}"
	elif [[ $cur == --*=* ]]; then
		prev=${cur%%=*} cur=${cur#*=}
		_vpipe_complete_value "${values[$prev]-}"
	elif [[ $cur == -* ]]; then
		_vpipe_add_matches "${options[@]}"
	else
		_vpipe_complete_operand "$help"
	fi
	return 0
}

complete -F _vpipe vpipe-mux vpipe-demux mcast-send mcast-recv chan-relay vpipe-dump vpipe-fanout
