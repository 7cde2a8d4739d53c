#compdef vpipe-mux vpipe-demux mcast-send mcast-recv chan-relay vpipe-dump vpipe-fanout
# It reads the program's --help, so that it has no list of options.

local help=$(${words[1]} --help 2>/dev/null) line value action MATCH MBEGIN MEND
local -a specs prefixes match mbegin mend

_vpipe_complete_address() {
	[[ $PREFIX == */* ]] && _files
}

_vpipe_complete_group() {
	compset -P '*%' && _net_interfaces
}

_vpipe_complete_operand() {
	local dashes=${words[(i)--]}
	if ((dashes < CURRENT)); then
		shift $dashes words
		((CURRENT -= dashes))
		_normal
	elif compset -P 1 '*='; then
		_alternative 'files:file:_files' "prefixes:endpoint:compadd -S '' $prefixes"
	elif [[ $help == *SOURCE* ]]; then
		_files
	fi
}

case $help in
*listen:ADDR*) prefixes=(exec: listen: connect:) ;;
*SOURCE*) prefixes=(exec:) ;;
*SINK*) prefixes=(exec: connect:) ;;
esac

for line in ${(f)help}; do
	[[ $line == (#b)'  '(-?,|'   ')' '(--[a-z-]##)(\[=[^ ]##|' '[^ ]##|)'  '\ #(*) ]] || continue
	local letter=${${match[1]%,}// } name=$match[2] description=${match[4]//(#m)[][:]/\\$MATCH}
	value=${match[3]# }
	case $value in
	FILE) action=_files ;;
	DIR*) action='_files -/' ;;
	COMMAND) action=_cmdstring ;;
	HOSTS) action=_hosts ;;
	ADDR) action=_vpipe_complete_address ;;
	INTERFACE) action=_net_interfaces ;;
	*%INTERFACE*) action=_vpipe_complete_group ;;
	[a-z]*\|*) action="(${value//|/ })" ;;
	*) action=' ' ;;
	esac
	value=${value//:/\\:}
	case $value in
	'') specs+=({${name},${letter:-$name}}"[$description]") ;;
	\[=*) specs+=("*$name=-[$description]::${value[3,-2]}:$action" ${letter:+"${letter}[$description]"}) ;;
	*) specs+=("*$name=[$description]:$value:$action" ${letter:+"*$letter+[$description]:$value:$action"}) ;;
	esac
done

if [[ $help == *HOSTS* ]]; then
	_arguments -s -S ${(u)specs} '(-):command:_command_names -e' '*::argument:_normal'
else
	_arguments -s -S ${(u)specs} '*:operand:_vpipe_complete_operand'
fi
