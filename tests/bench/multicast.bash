# shellcheck shell=bash
# Helpers for the multicast topics: a LAN of namespaces, and each contender's two ends on it.

# shellcheck source=tests/bench/harness.bash
source "$(dirname "${BASH_SOURCE[0]}")/harness.bash"

PATH=$BENCH/../tools:$PATH
GROUP=239.1.1.1:7001
require_programs udp-sender udp-receiver uftp uftpd nft ethtool

(umask 077 && openssl rand -hex 32 >key)

# create_lan RECEIVERS wire|offload [LOSS_PERCENT]
create_lan() {
	RECEIVERS=$1
	testnet down lan
	testnet up lan "$1" "$2"
	testnet loss lan "${3:-0}"
}

# create_payload MEGABYTES
create_payload() {
	BYTES=$(($1 * SCALE * 10 ** 6))
	[[ -e in && $(stat -c %s in) == "$BYTES" ]] || pattern write "$BYTES" >in
}

# Whether CASE selects this name, so that its LAN must be created.
is_case_selected() {
	# shellcheck disable=SC2053
	[[ $1 == $CASE ]]
}

has_udp_port() {
	[[ $(ss -N "$1" -Hlun "sport = $2") ]]
}

# Prints the bytes that the sender has sent and received, including Ethernet headers.
get_interface_bytes() {
	ip netns exec lan-s cat /sys/class/net/eth0/statistics/{rx,tx}_bytes |
		awk '{ sum += $1 } END { printf "%.0f", sum }'
}

# start_receiver CONTENDER NUMBER: the receiver writes the file `in` into the directory rNUMBER.
start_receiver() {
	local on_host=(ip netns exec "lan-r$2") port=7001
	mkdir "r$2"
	case $1 in
	vpipe-keyed) "${on_host[@]}" mcast-recv --key key "$GROUP" "in=r$2/in" & ;;
	vpipe*) "${on_host[@]}" mcast-recv --no-key "$GROUP" "in=r$2/in" & ;;
	udpcast)
		port=9000
		"${on_host[@]}" udp-receiver --interface eth0 --nokbd --no-progress \
			--file "r$2/in" --nosync --rcvbuf 4194304 --exit-wait 50 &
		;;
	uftp*)
		port=1044
		"${on_host[@]}" uftpd -d -x 1 -I eth0 -D "$PWD/r$2" -B 4194304 &
		;;
	esac
	wait_until has_udp_port "lan-r$2" "$port"
}

# The peers' options are the fastest that were found for them.
print_send_command() {
	local i hosts='' cipher='-Y none -b 1440'
	case $1 in
	vpipe-keyed) echo "mcast-send --key key --expect $RECEIVERS $GROUP in" ;;
	vpipe-lines) echo "mcast-send --no-key --lines --expect $RECEIVERS $GROUP in" ;;
	vpipe) echo "mcast-send --no-key --expect $RECEIVERS $GROUP in" ;;
	udpcast)
		echo "udp-sender --interface eth0 --nokbd --no-progress" \
			"--min-receivers $RECEIVERS" \
			"--file in --full-duplex --nopointopoint --rexmit-hello-interval 50" \
			"--slice-size 1024"
		;;
	uftp*)
		[[ $1 == uftp ]] || cipher='-Y aes256-gcm -b 1400'
		for ((i = 1; i <= RECEIVERS; i++)); do
			hosts+=$(printf ',0x0A4D00%02X' $((i + 1)))
		done
		echo "uftp -x 1 -I eth0 $cipher -R -1 -B 4194304 -r 0.01:0.001:0.05" \
			"-H ${hosts#,} in"
		;;
	esac
}

# A trial: the file `in` to every receiver, from the start of the sender to its exit.
run_multicast_trial() {
	local i before
	rm -rf r[0-9]*
	for ((i = 1; i <= RECEIVERS; i++)); do
		start_receiver "$1" "$i"
	done
	before=$(get_interface_bytes)
	measure_command "$BYTES" "ip netns exec lan-s $(print_send_command "$1")"
	record_metric wire/payload "$(calculate "($(get_interface_bytes) - $before) / $BYTES")"
	[[ $1 == uftp* ]] || wait
	for ((i = 1; i <= RECEIVERS; i++)); do
		cmp in "r$i/in"
	done
}
