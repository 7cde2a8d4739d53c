#include "fanout/feed_sender.h"

#include "base/memory.h"
#include "base/units.h"
#include "fanout/peer.h"

/* A firewall that drops the connection delays the host by this much; ssh then serves it. */
constexpr uint64_t CONNECT_TIMEOUT_NS = SECOND;
/* The other addresses are tried together, unless the first has responded by then. */
constexpr uint64_t FIRST_ADDRESS_DELAY_NS = 250 * MILLISECOND;

enum attempt_state : uint8_t { ATTEMPT_NEW, ATTEMPT_CONNECTING, ATTEMPT_LINKED, ATTEMPT_FAILED };

/* For one address. Another host may have the same private address, so only a link proves it. */
struct feed_attempt {
	enum attempt_state state;
	struct dialer *dialer;
	struct fanout_peer peer;
};

struct feed_sender {
	struct feed_sender_config config;
	struct task task;
	struct task *owner;
	struct replay_reader reader; /* open once a link is up */
	struct error *error;         /* of the first attempt that failed, or of the feed */
	bool has_failed;
	uint64_t start_ns;
	struct feed_attempt attempts[];
};

static void reject_pipe(struct fanout_peer *, struct pipe *pipe)
{
	pipe_reject(pipe, "unexpected pipe");
}

static void end_attempt(struct feed_attempt *attempt)
{
	fanout_peer_close(&attempt->peer);
	if (attempt->dialer)
		attempt->dialer->destroy(attempt->dialer);
	*attempt = (struct feed_attempt){ .state = ATTEMPT_FAILED };
}

static struct error *poll_connect(struct feed_sender *sender, struct feed_attempt *attempt)
{
	struct dialer *dialer = attempt->dialer;
	struct error *error = nullptr;
	struct connection *connection = dialer->connect(dialer, (struct id){}, &error);

	if (connection) {
		attempt->state = ATTEMPT_LINKED;
		attempt->peer.accept_pipe = reject_pipe;
		fanout_peer_open(&attempt->peer, sender->config.engine, connection, dialer->label,
				 &sender->task);
	} else if (!error &&
		   task_poll_deadline(&sender->task, sender->start_ns + CONNECT_TIMEOUT_NS)) {
		error = error_create(ERROR_LIMIT, "cannot connect: no response in %s",
				     units_format_duration(CONNECT_TIMEOUT_NS).text);
	}
	return error;
}

static void advance_attempt(struct feed_sender *sender, size_t index)
{
	const struct feed_sender_config *config = &sender->config;
	struct feed_attempt *attempt = &sender->attempts[index];
	struct error *error = nullptr;

	if (attempt->state == ATTEMPT_NEW &&
	    (index == 0 || sender->error ||
	     task_poll_deadline(&sender->task, sender->start_ns + FIRST_ADDRESS_DELAY_NS))) {
		attempt->state = ATTEMPT_CONNECTING;
		attempt->dialer = config->system->create_dialer(config->system,
								&config->addresses.items[index],
								&config->key, &sender->task);
	}
	if (attempt->state == ATTEMPT_CONNECTING)
		error = poll_connect(sender, attempt);
	if (attempt->state == ATTEMPT_LINKED && link_get_state(attempt->peer.link) == LINK_CLOSED) {
		const char *reason = link_get_error(attempt->peer.link);

		error = error_create(ERROR_REMOTE, "%s", reason ? reason : "the link was closed");
	}
	if (!error)
		return;
	error_keep_first(&sender->error, error_add_prefix(error, "%s", attempt->dialer->label));
	end_attempt(attempt);
}

static void start_feed(struct feed_sender *sender, struct feed_attempt *winner)
{
	const struct feed_sender_config *config = &sender->config;
	struct feed_name name = control_format_feed_name(config->feed);
	struct pipe_info info = fanout_peer_describe_pipe(config->engine, name.text);

	for (size_t i = 0; i < config->addresses.count; i++)
		if (&sender->attempts[i] != winner)
			end_attempt(&sender->attempts[i]);
	info.compression_level = config->compression_level;
	replay_reader_open(&sender->reader, config->buffer, &info, config->feed.offset, nullptr,
			   &sender->task);
	switch_offer_pipe(&winner->peer.port, sender->reader.pipe);
}

static void advance_attempts(struct feed_sender *sender)
{
	size_t failed_count = 0;

	for (size_t i = 0; i < sender->config.addresses.count; i++) {
		struct feed_attempt *attempt = &sender->attempts[i];

		advance_attempt(sender, i);
		if (attempt->state == ATTEMPT_LINKED &&
		    link_get_state(attempt->peer.link) == LINK_UP) {
			start_feed(sender, attempt);
			return;
		}
		failed_count += attempt->state == ATTEMPT_FAILED;
	}
	sender->has_failed = failed_count == sender->config.addresses.count;
}

static void check_result(struct feed_sender *sender)
{
	const struct response *result = replay_reader_get_result(&sender->reader);

	if (!sender->reader.pipe->is_consumer_detached ||
	    (result && result->kind == RESPONSE_COMPLETE))
		return;
	free(sender->error);
	sender->error = error_create(ERROR_REMOTE, "%s", result ? result->reason : "no result");
	sender->has_failed = true;
}

static void run_sender_task(struct task *task)
{
	struct feed_sender *sender = CONTAINER_OF(task, struct feed_sender, task);

	if (sender->reader.buffer)
		check_result(sender);
	else
		advance_attempts(sender);
	if (sender->has_failed)
		task_wake(sender->owner);
}

struct feed_sender *feed_sender_create(const struct feed_sender_config *config, struct task *owner)
{
	struct feed_sender *sender = memory_allocate_zeroed(
		1, sizeof(*sender) + config->addresses.count * sizeof(struct feed_attempt));

	sender->config = *config;
	sender->owner = owner;
	sender->start_ns = task_get_time(owner);
	task_init(&sender->task, owner->scheduler, run_sender_task);
	task_wake(&sender->task);
	return sender;
}

void feed_sender_destroy(struct feed_sender *sender)
{
	if (!sender)
		return;
	replay_reader_close(&sender->reader, "the feed was replaced");
	for (size_t i = 0; i < sender->config.addresses.count; i++)
		end_attempt(&sender->attempts[i]);
	task_cancel(&sender->task);
	free(sender->error);
	explicit_bzero(&sender->config.key, sizeof(sender->config.key));
	free(sender);
}

uint64_t feed_sender_get_offset(const struct feed_sender *sender)
{
	return sender->reader.buffer ? replay_reader_get_offset(&sender->reader)
				     : sender->config.feed.offset;
}

const char *feed_sender_get_error(const struct feed_sender *sender)
{
	if (!sender->has_failed)
		return nullptr;
	return sender->error ? sender->error->message : "the host has no address";
}
