# shellcheck shell=bash
# What the soak tests share. A script with the arguments BUILD and SECONDS sources it, and then runs
# in an empty directory, with a key, in its own network and PID namespaces. So its loopback is
# private, and its processes exit with it.

if [[ $$ != 1 ]]; then
	user=()
	((EUID == 0)) || user=(--user --map-root-user)
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	export XDG_STATE_HOME=$work
	PATH=$(realpath "$1")/bin:$PATH:/usr/sbin:/sbin timeout --foreground -s KILL $(($2 + 120)) \
		unshare "${user[@]}" --net --pid --mount-proc --kill-child "$0" "$work" "$2"
	exit
fi

declare -A pid

fail() {
	echo "soak: round ${round-0}: $*" >&2
	tail -v -n 5 ./*.err >&2
	exit 1
}

wait_until() {
	local deadline=$((SECONDS + 45))
	until "$@"; do
		((SECONDS < deadline)) || fail "timed out: $*"
		sleep 0.05
	done
}

start_background() { # NAME COMMAND...
	"${@:2}" <&0 >"$1.out" 2>"$1.err" &
	pid[$1]=$!
}

# signal_and_wait NAME SIGNAL: sets `status`. With SIGNAL 0, it only waits for the exit.
# shellcheck disable=SC2034
signal_and_wait() {
	status=0
	[[ -v pid[$1] ]] || return 0
	kill -s "$2" "${pid[$1]}" 2>/dev/null || true
	wait "${pid[$1]}" 2>/dev/null || status=$?
	unset "pid[$1]"
}

get_memory_kb() { awk '/^RssAnon/ { print $2 }' "/proc/${pid[$1]}/status"; } # NAME

cd "$1" || exit
trap 'exit 130' INT TERM
ip link set lo up
(umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >key)
export VPIPE_KEY_FILE=key
