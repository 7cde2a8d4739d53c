# shellcheck shell=bash
# A common interface to port forwarders, for the topics that load them with streamload.

# shellcheck source=tests/bench/harness.bash
source "$(dirname "${BASH_SOURCE[0]}")/harness.bash"
require_programs streamload peer_mux ssh sshd

# A topic may put the two ends in its own namespaces.
NEAR='' FAR='' FAR_ADDRESS=127.0.0.1
ENTRY=7000 LINK=7001 SERVICE=7002
SSHD_OPTIONS=()

(umask 077 && openssl rand -hex 32 >key)
ssh-keygen -q -t ed25519 -N '' -f ssh_key
mkdir -p /run/sshd
cat >ssh_config <<END
Port $LINK
IdentityFile $PWD/ssh_key
UserKnownHostsFile /dev/null
StrictHostKeyChecking no
LogLevel ERROR
END

# start_in_namespace NAMESPACE COMMAND...: in the background, as one of $forwarders.
start_in_namespace() {
	${1:+nsenter "--net=/run/netns/$1"} "${@:2}" &
	forwarders+=($!)
}

start_sshd() {
	start_in_namespace "$FAR" "$(command -v sshd)" -De -f /dev/null -h "$PWD/ssh_key" \
		-o "ListenAddress $FAR_ADDRESS:$LINK" -o "AuthorizedKeysFile $PWD/ssh_key.pub" \
		-o 'StrictModes no' -o 'PidFile none' -o 'LogLevel ERROR' "${SSHD_OPTIONS[@]}"
	wait_until is_listening "$LINK" "$FAR"
}

# start_ssh OPTION...
start_ssh() {
	start_sshd
	start_in_namespace "$NEAR" ssh -F ssh_config -N -L "127.0.0.1:$ENTRY:127.0.0.1:$SERVICE" \
		"$@" "$FAR_ADDRESS"
}

# start_peer_mux OPTION...
start_peer_mux() {
	start_in_namespace "$FAR" peer_mux "$@" -mode server -listen "$FAR_ADDRESS:$LINK" \
		-connect "127.0.0.1:$SERVICE"
	wait_until is_listening "$LINK" "$FAR"
	start_in_namespace "$NEAR" peer_mux "$@" -mode client -listen "127.0.0.1:$ENTRY" \
		-connect "$FAR_ADDRESS:$LINK"
}

# start_vpipe KEY_OPTION MUX_OPTION...
start_vpipe() {
	start_in_namespace "$FAR" vpipe-demux "$1" -l "$FAR_ADDRESS:$LINK" \
		"port=connect:127.0.0.1:$SERVICE"
	wait_until is_listening "$LINK" "$FAR"
	start_in_namespace "$NEAR" vpipe-mux "$@" -c "$FAR_ADDRESS:$LINK" \
		"port=listen:127.0.0.1:$ENTRY"
}

# The connections enter at vpipe-demux, and leave at vpipe-mux.
start_vpipe_reverse() {
	start_in_namespace "$FAR" vpipe-mux --no-key -l "$FAR_ADDRESS:$LINK" \
		"port=connect:127.0.0.1:$SERVICE"
	wait_until is_listening "$LINK" "$FAR"
	start_in_namespace "$NEAR" vpipe-demux --no-key -c "$FAR_ADDRESS:$LINK" \
		"port=listen:127.0.0.1:$ENTRY"
}

# start_forwarder CONTENDER: starts CONTENDER, with a streamload server behind it. `tcp`
# is no forwarder at all.
start_forwarder() {
	local service=$SERVICE
	entry=$ENTRY
	[[ $1 != tcp ]] || service=$FAR_ADDRESS:$SERVICE entry=$FAR_ADDRESS:$SERVICE
	start_in_namespace "$FAR" streamload serve "$service"
	wait_until is_listening "$SERVICE" "$FAR"
	forwarders=()
	case $1 in
	tcp) return ;;
	vpipe) start_vpipe --no-key ;;
	vpipe-reverse) start_vpipe_reverse ;;
	vpipe-keyed) start_vpipe --key=key ;;
	vpipe-resume) start_vpipe --no-key --resume ;;
	vpipe-report) start_vpipe --no-key --report report.json ;;
	yamux | smux) start_peer_mux -lib "$1" ;;
	yamux-tuned | smux-tuned) start_peer_mux -lib "${1%-tuned}" -tuned ;;
	ssh) start_ssh ;;
	ssh-gcm) start_ssh -c aes128-gcm@openssh.com ;;
	*) die "$1: no such forwarder" ;;
	esac
	wait_until is_listening "$ENTRY" "$NEAR"
}

# run_streamload COMMAND ARGUMENT...: runs streamload through the forwarder.
run_streamload() {
	${NEAR:+ip netns exec "$NEAR"} streamload "$1" "$entry" "${@:2}"
}

# A trial: $STREAMS connections send for $DURATION seconds.
run_bulk_trial() {
	local result
	start_forwarder "$1"
	result=$(run_streamload bulk "${STREAMS:-1}" "${DURATION:-1}")
	record_metric MB/s "$(get_field MBps "$result")"
	[[ $1 == tcp ]] || record_usage "$(get_field bytes "$result")" "${forwarders[@]}"
}

# A trial: one connection echoes 64 bytes at a time, while $STREAMS others send.
run_echo_trial() {
	local result
	start_forwarder "$1"
	result=$(run_streamload ping "${STREAMS:-0}" "${DURATION:-1}")
	record_metric p50-ms "$(calculate "$(get_field p50_us "$result") / 1000")"
	record_metric p99-ms "$(calculate "$(get_field p99_us "$result") / 1000")"
	((${STREAMS:-0} == 0)) || record_metric MB/s "$(get_field MBps "$result")"
}

# Makes a host for each end, and moves the devices `near` and `far` to them.
separate_ends() {
	NEAR=near FAR=far FAR_ADDRESS=10.78.0.2
	add_end near 10.78.0.1
	add_end far "$FAR_ADDRESS"
}

# add_end NAME ADDRESS
add_end() {
	ip netns add "$1"
	ip link set "$1" netns "$1"
	ip -n "$1" address add "$2/24" dev "$1"
	ip -n "$1" link set "$1" up
	ip -n "$1" link set lo up
	ip -n "$1" route replace local 127.0.0.1 dev lo table local congctl cubic
}

# use_congestion_control NAME: between the two ends. Fails if the kernel does not have it.
use_congestion_control() {
	ip -n near route replace 10.78.0.0/24 dev near congctl "$1" &&
		ip -n far route replace 10.78.0.0/24 dev far congctl "$1"
}

# create_path ONE_WAY_DELAY MBIT_PER_SECOND: replaces the two hosts, and the line between them.
create_path() {
	local end mtu=9000 burst=256kb
	(($2 >= 1000)) || mtu=1500 burst=4kb
	if [[ ${line:-} ]]; then
		kill "$line"
		wait "$line" || true
		ip -all netns delete
	fi
	delayline near far "$1" &
	line=$!
	wait_until test -e /proc/sys/net/ipv4/conf/far
	separate_ends
	for end in near far; do
		ip -n "$end" link set "$end" mtu "$mtu" txqueuelen 30000
		tc -n "$end" qdisc add dev "$end" root tbf rate "$2mbit" burst "$burst" \
			latency 100ms
	done
	use_congestion_control cubic
}
