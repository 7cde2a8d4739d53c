/* Invalid input to a group engine: replayed and corrupt datagrams, and input over its limits. */
#include <string.h>

#include "base/memory.h"
#include "group/record.h"
#include "support/capture_builder.h"
#include "support/group_fixture.h"
#include "support/test.h"

static const struct key key = { { 1, 2, 3 } };

static bool is_from_sender(const uint8_t *data, size_t size)
{
	struct datagram_header header;
	struct reader body;

	assert_int_equal(datagram_decode_envelope(data, size, &header, &body), DECODE_OK);
	return header.type != DATAGRAM_FEEDBACK;
}

struct replay_fixture {
	struct group_fixture fixture;
	struct slice datagrams[1000];
	size_t count;
};

static void record_datagram(struct sim_udp *udp, const uint8_t *data, size_t size)
{
	struct replay_fixture *recording =
		CONTAINER_OF(udp, struct replay_fixture, fixture.lan.udp);

	if (!is_from_sender(data, size))
		return;
	assert_true(recording->count < COUNT_OF(recording->datagrams));
	recording->datagrams[recording->count++] = slice_copy(data, size);
}

static void replay_datagrams(struct replay_fixture *recording, struct group_sink *destination)
{
	union udp_address source_address = { .v4.sin_addr.s_addr = 1 };

	for (size_t i = 0; i < recording->count; i++) {
		group_receive_datagram(destination->member->group, &source_address,
				       recording->datagrams[i].data, recording->datagrams[i].size);
		lan_run_until(&recording->fixture.lan, MILLISECOND, nullptr);
	}
}

/* The sender keeps running, as a relay does, so it can reply to join requests. */
static void replayed_datagrams_deliver_nothing(struct random *random)
{
	struct replay_fixture recording = {};
	struct group_fixture *fixture = &recording.fixture;

	group_fixture_init(fixture, random, 100 * KIB);
	fixture->lan.group_config.key = &key;
	fixture->lan.udp.tap = record_datagram;
	group_fixture_expect_sinks(fixture, 1);
	fixture->source.info.expected_count = random_get_bool(random, 0.5);
	group_fixture_start_sender(fixture);
	lan_run_until(&fixture->lan, SECOND, nullptr);
	fixture->lan.udp.tap = nullptr;
	assert_true(fixture->sinks[0]->is_complete);

	replay_datagrams(&recording, fixture->sinks[0]);
	assert_int_equal(group_get_counters(fixture->sinks[0]->member->group)->replayed_count,
			 recording.count);
	lan_run_until(&fixture->lan, MINUTE, nullptr);
	replay_datagrams(&recording, fixture->sinks[0]);
	replay_datagrams(&recording, group_fixture_add_sink(fixture));
	lan_run_until(&fixture->lan, MINUTE, nullptr);
	assert_int_equal(fixture->sinks[0]->offer_count, 1);
	assert_int_equal(fixture->sinks[1]->offer_count, 0);
	assert_true(group_is_idle(fixture->sinks[1]->member->group));
	for (size_t i = 0; i < recording.count; i++)
		slice_release(&recording.datagrams[i]);
	group_fixture_clear(fixture);
}

/* Before each datagram, its destination receives a copy that is truncated or has a flipped bit. */
static void inject_corrupted_copy(struct sim_udp *udp, const uint8_t *data, size_t size)
{
	struct lan *lan = CONTAINER_OF(udp, struct lan, udp);
	struct slice copy = slice_copy(data, size);
	size_t offset = random_get_below(lan->random, size);

	if (random_get_bool(lan->random, 0.5))
		copy.size = offset;
	else
		copy.data[offset] ^= (uint8_t)(1 << random_get_below(lan->random, 8));
	group_receive_datagram(lan->members[!is_from_sender(data, size)]->group,
			       &(union udp_address){}, copy.data, copy.size);
	slice_release(&copy);
}

static void corrupted_datagrams_are_counted_and_ignored(struct random *random)
{
	struct group_fixture fixture;

	group_fixture_init(&fixture, random, 500 * KIB);
	fixture.lan.group_config.key = random_get_bool(random, 0.5) ? &key : nullptr;
	fixture.lan.udp.tap = inject_corrupted_copy;
	group_fixture_expect_sinks(&fixture, 1);
	group_fixture_start_sender(&fixture);
	lan_run_until(&fixture.lan, SECOND, &fixture.source.is_done);
	fixture.lan.udp.tap = nullptr;
	group_fixture_run_until_success(&fixture);
	assert_true(fixture.counters.invalid_count + fixture.counters.auth_failure_count > 0);
	const struct group_counters *counters = group_get_counters(fixture.sinks[0]->member->group);

	/* An encrypted PIECE with a corrupt tag is from an unknown sender, and is not counted. */
	assert_in_range(counters->invalid_count + counters->auth_failure_count,
			fixture.sender->socket->sent_datagram_count * 95 / 100,
			fixture.sender->socket->sent_datagram_count);
	group_fixture_clear(&fixture);
}

static void inject_record(struct lan_member *destination, struct writer *writer,
			  const struct record *record)
{
	record_encode(writer, record);
	datagram_append_checksum(writer);
	group_receive_datagram(destination->group, &(union udp_address){}, writer->data,
			       writer->size);
}

/* Injects a NOTICE from a fictitious sender with `tag`. */
static void inject_notice(struct lan_member *destination, uint64_t tag, const struct record *record)
{
	DECLARE_WRITER(writer, DEFAULT_DATAGRAM_SIZE);

	datagram_encode_header(&writer,
			       &(struct datagram_header){ .type = DATAGRAM_NOTICE, .tag = tag });
	datagram_encode_notice(&writer, &(struct notice){ .keepalive_ms = 200 });
	inject_record(destination, &writer, record);
}

static void inject_offer(struct group_fixture *fixture, uint64_t tag, uint32_t pipe_number)
{
	struct record record = { RECORD_OFFER, .offer = { .pipe_number = pipe_number,
							  .is_joinable = true,
							  .status = STATUS_NONE,
							  .info = fixture->source.info } };

	record.offer.info.uuid = random_get_id(fixture->lan.random);
	record.offer.info.origin = (struct node){ random_get_id(fixture->lan.random), "other" };
	inject_notice(fixture->sinks[0]->member, tag, &record);
}

static const struct group_counters *start_limit_test(struct group_fixture *fixture,
						     struct random *random)
{
	group_fixture_init(fixture, random, 100 * KIB);
	fixture->lan.group_config.limits.timeout_ns = SECOND;
	group_fixture_expect_sinks(fixture, 1);
	fixture->sinks[0]->member->socket->is_send_blocked = true;
	return group_get_counters(fixture->sinks[0]->member->group);
}

/* After the fictitious senders have timed writer, a transfer from a real sender succeeds. */
static void check_recovery_and_clear(struct group_fixture *fixture)
{
	lan_run_until(&fixture->lan, 5 * SECOND, nullptr);
	assert_true(group_is_idle(fixture->sinks[0]->member->group));
	fixture->sinks[0]->member->socket->is_send_blocked = false;
	group_fixture_start_sender(fixture);
	group_fixture_run_until_success(fixture);
	group_fixture_clear(fixture);
}

static void sender_limit_evicts_idle_senders_then_rejects_new_ones(struct random *random)
{
	struct group_fixture fixture;
	const struct group_counters *counters = start_limit_test(&fixture, random);
	uint64_t tag = 1;

	while (tag <= 2 * MAX_GROUP_SENDERS)
		inject_notice(fixture.sinks[0]->member, tag++,
			      &(struct record){ .type = RECORD_PACERS });
	for (unsigned i = 0; i < MAX_GROUP_SENDERS; i++)
		inject_offer(&fixture, tag++, 0);
	assert_int_equal(counters->refused_sender_count, 0);
	inject_offer(&fixture, tag, 0);
	assert_int_equal(counters->refused_sender_count, 1);
	check_recovery_and_clear(&fixture);
}

static void offers_over_active_pipe_limit_are_rejected(struct random *random)
{
	struct group_fixture fixture;
	const struct group_counters *counters = start_limit_test(&fixture, random);

	for (uint32_t pipe_number = 0; pipe_number < MAX_GROUP_RX_PIPES + 3; pipe_number++)
		inject_offer(&fixture, 1, pipe_number);
	assert_int_equal(counters->refused_offer_count, 3);
	check_recovery_and_clear(&fixture);
}

static void finished_pipes_count_toward_retained_pipe_limit(struct random *random)
{
	struct group_fixture fixture;
	const struct group_counters *counters = start_limit_test(&fixture, random);

	for (uint32_t pipe_number = 1; pipe_number <= MAX_RETAINED_RX_PIPES + 3; pipe_number++) {
		inject_offer(&fixture, 1, pipe_number);
		if (pipe_number % MAX_GROUP_RX_PIPES > 0)
			continue;
		inject_notice(fixture.sinks[0]->member, 1, &(struct record){ .type = RECORD_BYE });
		lan_run_until(&fixture.lan, MILLISECOND, nullptr);
	}
	assert_int_equal(counters->refused_offer_count, 3);
	check_recovery_and_clear(&fixture);
}

struct refusal_counter {
	struct group_fixture fixture;
	uint64_t sender_tag;
	unsigned refusal_count;
};

static void count_refusals(struct sim_udp *udp, const uint8_t *data, size_t size)
{
	struct refusal_counter *counter =
		CONTAINER_OF(udp, struct refusal_counter, fixture.lan.udp);
	struct datagram_header header;
	struct codec_strings strings;
	struct notice notice;
	struct record record;
	struct reader body;

	assert_int_equal(datagram_decode_envelope(data, size, &header, &body), DECODE_OK);
	assert_int_equal(datagram_decode_notice(&body, &notice), DECODE_OK);
	counter->sender_tag = header.tag;
	while (record_decode(&body, &record, &strings) == DECODE_OK)
		counter->refusal_count += record.type == RECORD_RECEIPT &&
					  strstr(record.receipt.reason, "limit of 4096 receivers");
}

static void receivers_over_limit_get_refusal_receipt(struct random *random)
{
	struct refusal_counter counter = {};
	struct group_fixture *fixture = &counter.fixture;

	group_fixture_init(fixture, random, KIB);
	fixture->source.info.expected_count = 1;
	fixture->lan.udp.tap = count_refusals;
	group_fixture_start_sender(fixture);
	lan_run_until(&fixture->lan, MILLISECOND, nullptr);
	for (uint64_t tag = 1; tag <= MAX_GROUP_RECEIVERS + 3; tag++) {
		DECLARE_WRITER(writer, DEFAULT_DATAGRAM_SIZE);

		datagram_encode_header(&writer, &(struct datagram_header){
							.type = DATAGRAM_FEEDBACK, .tag = tag });
		datagram_encode_feedback(&writer,
					 &(struct feedback){ .sender_tag = counter.sender_tag });
		inject_record(fixture->sender, &writer,
			      &(struct record){ .type = RECORD_PROGRESS });
	}
	lan_run_until(&fixture->lan, MILLISECOND, nullptr);
	assert_int_equal(counter.refusal_count, 3);
	group_fixture_clear(fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(replayed_datagrams_deliver_nothing, 6),
		SEEDED_TEST(corrupted_datagrams_are_counted_and_ignored, 6),
		SEEDED_TEST(sender_limit_evicts_idle_senders_then_rejects_new_ones, 1),
		SEEDED_TEST(offers_over_active_pipe_limit_are_rejected, 1),
		SEEDED_TEST(finished_pipes_count_toward_retained_pipe_limit, 1),
		SEEDED_TEST(receivers_over_limit_get_refusal_receipt, 1),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
