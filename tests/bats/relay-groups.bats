#!/usr/bin/env bats
# chan-relay in groups, on the loopback interface of a private network namespace.

load helpers
load relays

A=239.1.1.1:7001
B=239.1.1.2:7001

setup() {
	common_setup
	start_sandbox
	run_in_sandbox ip netns add h
	run_in_sandbox ip -n h link set lo up
}

@test "mcast-send reaches subscribers on links, and vpipe-mux reaches mcast-recv, with replies" {
	start_relay_on h a --group "$A%lo"
	start_subscriber linked a -k job=exec:sh
	start_background receiver run_on_host h mcast-recv --node receiver -k -i lo "$A" job=exec:sh
	echo "echo \$VPIPE_NODE" >script
	run_on_host h mcast-send --node up -i lo --expect 2 --replies one "$A" job=script
	vpipe-mux --node down -c ./a.sock --expect 2 --replies two job=script
	assert_equal "$(cat {one,two}/{linked,receiver}/job.stdout | xargs)" 'up up down down'
	terminate_process a
}

@test "with two relays in the same two groups, each receiver runs a script once" {
	start_relay_on h a -i lo --group "$A" --group "$B"
	start_relay_on h b -i lo --group "$B" --group "$A"
	start_background first run_on_host h mcast-recv --node first -k -i lo "$A" \
		job=exec:'sh >>first.log; echo done'
	start_background second run_on_host h mcast-recv --node second -k -i lo "$B" \
		job=exec:'sh >>second.log; echo done'
	for i in 1 2 3; do
		echo "echo $i" | run_on_host h mcast-send -i lo --expect 2 \
			--replies "answers$i" "$A" job=-
		assert_equal "$(cat "answers$i"/*/job.stdout | xargs)" 'done done'
	done
	echo "echo 4" | vpipe-mux -c ./a.sock --expect 2 job=-
	wait_until relay_status_matches a '.pipes == []'
	wait_until relay_status_matches b '.pipes == []'
	assert_equal "$(cat first.log second.log | xargs)" '1 2 3 4 1 2 3 4'
}

@test "a large pipe is relayed intact from one group to another" {
	start_relay_on h a -i lo --group "$A" --group "$B"
	create_random_file in 30M
	start_background receiver run_on_host h mcast-recv -i lo "$B" image=out
	run_on_host h mcast-send -i lo "$A" image=in
	wait_for_exit receiver
	cmp in out
}

@test "an unacknowledged pipe in a group reaches a subscriber that connects to a relay later" {
	start_relay_on h a -i lo --group "$A"
	start_background sender run_on_host h \
		mcast-send -i lo -L "$A" live=exec:'while echo tick; do sleep 0.05; done'
	start_background receiver run_on_host h mcast-recv -i lo "$A" live=-
	wait_for_text receiver.out tick
	start_subscriber late a live=-
	wait_for_text late.out '^tick$'
}

@test "a late receiver in a group joins an unacknowledged pipe from a link" {
	start_relay_on h a -i lo --group "$A"
	start_subscriber early a live=-
	start_background sender vpipe-mux -c ./a.sock -L --expect 0 \
		live=exec:'until [ -e go ]; do echo tick; sleep 0.05; done'
	wait_for_text early.out tick
	start_background late run_on_host h mcast-recv -i lo "$A" live=-
	wait_for_text late.out '^tick$'
	terminate_process late
	start_background later run_on_host h mcast-recv -i lo "$A" live=-
	wait_for_text later.out '^tick$'
	touch go
	wait_for_exit later
	wait_for_exit early
}

@test "a pipe addressed to an id reaches only that receiver of a group" {
	local id=6f1c2a34-0000-4000-8000-000000000001
	start_relay_on h a -i lo --group "$A"
	start_background catch-all run_on_host h mcast-recv -k -i lo "$A" -d all
	start_background addressee run_on_host h mcast-recv --id "$id" -i lo "$A" job=exec:sh
	echo all | vpipe-mux -c ./a.sock note=-
	echo 'echo ran' | vpipe-mux -c ./a.sock "$id=-"
	wait_for_exit addressee
	assert_equal "$(<addressee.out)" ran
	assert_equal "$(ls all)" note
}

@test "a pipe fails if no receiver in the group subscribes to it" {
	start_relay_on h a -i lo --group "$A"
	start_background receiver run_on_host h mcast-recv -k -i lo "$A" other=-
	run -1 vpipe-mux -c ./a.sock --timeout 2s note=/dev/null
	assert_output --partial '0 of 1 receivers joined'
}

@test "--status shows the subscriptions in each group, until their receivers exit" {
	start_relay_on h a -i lo --group "$A" --group "$B"
	start_background one run_on_host h mcast-recv -k -i lo "$A" job=/dev/null 'log*=/dev/null'
	start_background two run_on_host h mcast-recv -k -i lo "$A" job=/dev/null
	start_background three run_on_host h mcast-recv -k -i lo "$B" job=/dev/null
	local routes_filter='[.routes[] | select(.members) |
		"\(.name) \(.kind) \(.link) \(.members)"]'
	wait_until relay_status_matches a \
		"$routes_filter"' == ["job name 1 2", "job name 2 1", "log* pattern 1 1"]'
	run -0 chan-relay --status ./a.sock
	assert_line --regexp '^job +name +1 +2 '
	terminate_process one
	wait_until relay_status_matches a "$routes_filter"' == ["job name 1 1", "job name 2 1"]'
}

@test "a source that fails immediately fails the receivers in a group behind a relay" {
	start_relay_on h a --group "$A%lo"
	start_background receiver run_on_host h mcast-recv -i lo "$A" data=out
	wait_for_routes a data
	run -1 vpipe-mux -c ./a.sock data=exec:'exit 3'
	wait_for_exit receiver 1
	assert_text receiver.err 'data: .*status 3'
}
