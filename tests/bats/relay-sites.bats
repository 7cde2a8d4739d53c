#!/usr/bin/env bats
# Sends one script to the virtual machines of two sites, and collects their replies.
#
# Each site has a control relay and three nodes on 10.77.0.0/24, and each node has nine machines on
# 192.168.122.0/24. The sites meet only through an ssh tunnel, and 2% of all datagrams are lost.

load helpers
load relays

NODES=3
MACHINES=9

# build_sites: in the sandbox. SITE-s is a control host, SITE-rN a node, SITE-rN-M its machines.
build_sites() {
	local site node machine host
	for site in a b; do
		testnet up "$site" "$NODES"
		testnet loss "$site" 2 s $(seq -f r%g "$NODES")
		for node in $(seq -f "$site-r%g" "$NODES"); do
			ip -n "$node" -batch - <<<$'link add virbr0 up type bridge\naddr add 192.168.122.1/24 broadcast + dev virbr0'
			for ((machine = 1; machine <= MACHINES; machine++)); do
				host=$node-$machine
				ip netns add "$host"
				ip -n "$node" link add "v$machine" up master virbr0 type veth peer \
					eth0 netns "$host"
				ip -n "$host" -batch - \
					<<<"addr add 192.168.122.1$machine/24 broadcast + dev eth0"$'\nlink set eth0 up'
				testnet loss "$site" 2 "${host#*-}"
			done
		done
	done
}

start_sites() {
	local site node machine
	start_relay_on b-s b --group 239.1.1.1:7001 -l 7000
	start_sshd run_on_host b-s
	# The tunnel's near end is a Unix socket, since the sites have no network in common.
	start_background tunnel run_on_host b-s ssh -N -L "$PWD/tunnel.sock:127.0.0.1:7000" b
	start_relay_on a-s a --group 239.1.1.1:7001 -c ./tunnel.sock
	for node in $(seq -f a-r%g "$NODES") $(seq -f b-r%g "$NODES"); do
		start_background "$node" run_on_host "$node" chan-relay --group 239.1.1.1:7001 \
			--group 192.168.122.255:7002 --timeout 5s
		for machine in $(seq -f "$node-%g" "$MACHINES"); do
			start_background "$machine" run_on_host "$machine" env "MACHINE=$machine" \
				mcast-recv --node "$machine" -k \
				--whole 192.168.122.255:7002 job=exec:sh
		done
	done
}

@test "a script runs once on each of 54 machines, all reply, and one that is killed is named" {
	local count=$((2 * NODES * MACHINES)) machine
	create_key key
	export VPIPE_KEY_FILE=key
	start_sandbox
	run_in_sandbox bash -ec \
		"NODES=$NODES MACHINES=$MACHINES; $(declare -f build_sites); build_sites"
	run_untraced start_sites

	cat >probe <<-'EOF'
		echo "$MACHINE" >>runs
		echo "I am $MACHINE"
	EOF
	vpipe-mux -c ./a.sock --expect "$count" --replies answers job=probe
	assert_equal "$(wc -l <runs) $(sort -u runs | wc -l)" "$count $count"
	assert_equal "$(cat answers/*/job.stdout | sort)" "$(sed 's/^/I am /' runs | sort)"
	assert_equal "$(<answers/b-r2-7/job.stdout)" 'I am b-r2-7'

	cat >slow <<-'EOF'
		[ "$MACHINE" != b-r3-4 ] || { touch busy; sleep 100; }
	EOF
	# With a file as its source, the sender would wait for the killed machine to restart.
	start_background operator vpipe-mux -c ./a.sock --expect "$count" 'job=exec:cat slow'
	wait_until test -e busy
	kill_process b-r3-4
	wait_for_exit operator 1
	assert_text operator.err "$((count - 1)) of $count receivers confirmed; b-r3-4: "
}
