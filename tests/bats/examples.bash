# shellcheck shell=bash
# Runs the examples of the manual as they are printed. An example is the block that follows
# `.\" example: NAME` in a man page, or `<!-- example: NAME -->` in the README.

# print_example FILE NAME[:HOST] [OLD NEW]...: prints the example, or only its commands with the
# prompt `HOST$`. Each OLD must occur, and is replaced by NEW.
print_example() {
	local text
	text=$(awk -v name="${2%:*}" -v host="$([[ $2 != *:* ]] || echo "${2#*:}")" '
		$2 == "example:" && $3 == name { getline; inside = 1; next }
		/^(\.Ed|```)/ { inside = 0 }
		inside && match($0, /^[a-z0-9]+\$ /) {
			prompt = substr($0, 1, RLENGTH - 2)
			$0 = substr($0, RLENGTH + 1)
		}
		inside && prompt == host { gsub(/\\e/, "\\"); print }' "$ROOT/$1")
	[[ $text ]] || fail "$1 has no example $2" || return
	shift 2
	while (($#)); do
		[[ $text == *"$1"* ]] || fail "no '$1' in: $text" || return
		text=${text//"$1"/"$2"}
		shift 2
	done
	echo "$text"
}

# run_example ARGUMENT...: runs the output of print_example, in the namespace $HOST if that is set.
run_example() {
	local script
	script=$(print_example "$@") || return
	${HOST:+run_on_host} "${HOST:-run_program}" bash -e -o pipefail -c "$script"
}

# create_stub PROGRAM SCRIPT: stubs a program that an example uses and that may not be installed.
create_stub() {
	mkdir -p "$STATE/stubs"
	printf '#!/bin/sh\n%s\n' "$2" >"$STATE/stubs/$1"
	chmod +x "$STATE/stubs/$1"
	[[ $PATH == "$STATE"/stubs:* ]] || PATH=$STATE/stubs:$PATH
}
