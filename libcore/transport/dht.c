#include "transport/dht.h"

#include <errno.h>
#include <fcntl.h>
#include <opendht/opendht_c.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/shared_library.h"

/* OpenDHT retries a bootstrap node only after ten seconds, and relays often start together. */
constexpr uint64_t MIN_PING_INTERVAL_NS = 100 * MILLISECOND;
constexpr uint64_t MAX_PING_INTERVAL_NS = 10 * SECOND;

constexpr size_t MAX_QUEUED_VALUES = 1 << 16;
constexpr size_t MAX_RUNNER_FDS = 8;

/*
 * OpenDHT depends on some twenty libraries, which cost megabytes and milliseconds, so it is loaded
 * only for --dht. It then stays loaded.
 */
#define OPENDHT_FUNCTIONS(EACH)                                                                    \
	EACH(dht_op_token_delete)                                                                  \
	EACH(dht_runner_bootstrap)                                                                 \
	EACH(dht_runner_cancel_listen)                                                             \
	EACH(dht_runner_config_default)                                                            \
	EACH(dht_runner_delete)                                                                    \
	EACH(dht_runner_listen)                                                                    \
	EACH(dht_runner_new)                                                                       \
	EACH(dht_runner_ping)                                                                      \
	EACH(dht_runner_put)                                                                       \
	EACH(dht_runner_run_config)                                                                \
	EACH(dht_value_get_data)                                                                   \
	EACH(dht_value_new)                                                                        \
	EACH(dht_value_unref)

struct opendht {
	OPENDHT_FUNCTIONS(SHARED_LIBRARY_DECLARE_FUNCTION)
};

struct received_value {
	STAILQ_ENTRY(received_value) entry;
	size_t size;
	uint8_t data[];
};

STAILQ_HEAD(received_value_queue, received_value);

struct dht {
	struct dht_port port;
	struct dht_config config;
	struct event_loop *loop;
	struct opendht library;
	dht_runner *runner;
	struct task receive_task;
	struct task ping_task;
	uint64_t ping_interval_ns;

	/* OpenDHT calls back on its own thread, which accesses only these fields. */
	ev_async wakeup_event;
	pthread_mutex_t lock;
	struct received_value_queue queue;
	size_t queued_count;
};

struct dht_watch {
	dht_infohash hash;
	dht_op_token *token;
};

static struct dht *get_dht(struct dht_port *port)
{
	return CONTAINER_OF(port, struct dht, port);
}

static dht_infohash make_infohash(const struct dht_key *key)
{
	dht_infohash hash;

	static_assert(sizeof(hash.d) == DHT_KEY_SIZE);
	memcpy(hash.d, key->bytes, DHT_KEY_SIZE);
	return hash;
}

static bool enqueue_value(const dht_value *value, bool is_expired, void *context)
{
	struct dht *dht = context;
	dht_data_view view = dht->library.dht_value_get_data(value);

	if (is_expired || view.size == 0 || view.size > MAX_DHT_RECORD_SIZE)
		return true;
	pthread_mutex_lock(&dht->lock);
	if (dht->queued_count < MAX_QUEUED_VALUES) {
		struct received_value *received =
			memory_allocate_zeroed(1, sizeof(*received) + view.size);

		received->size = view.size;
		memcpy(received->data, view.data, view.size);
		STAILQ_INSERT_TAIL(&dht->queue, received, entry);
		dht->queued_count++;
	}
	pthread_mutex_unlock(&dht->lock);
	ev_async_send(dht->loop->ev_loop, &dht->wakeup_event);
	return true;
}

/* Passes the queued values to `cache`, or discards them if that is nullptr. */
static void drain_queue(struct dht *dht, struct dht_cache *cache)
{
	struct received_value_queue values = STAILQ_HEAD_INITIALIZER(values);
	struct received_value *received, *next;

	pthread_mutex_lock(&dht->lock);
	STAILQ_CONCAT(&values, &dht->queue);
	dht->queued_count = 0;
	pthread_mutex_unlock(&dht->lock);
	STAILQ_FOREACH_SAFE (received, &values, entry, next) {
		if (cache)
			dht_cache_handle_value(cache, received->data, received->size);
		free(received);
	}
}

static void run_receive_task(struct task *task)
{
	struct dht *dht = CONTAINER_OF(task, struct dht, receive_task);

	drain_queue(dht, dht->config.cache);
}

static void handle_wakeup_event(struct ev_loop *, ev_async *watcher, int)
{
	task_wake(&CONTAINER_OF(watcher, struct dht, wakeup_event)->receive_task);
}

static void put_value(struct dht_port *port, const struct dht_key *key, const uint8_t *data,
		      size_t size)
{
	struct dht *dht = get_dht(port);
	dht_infohash hash = make_infohash(key);
	dht_value *value = dht->library.dht_value_new(data, size);

	dht->library.dht_runner_put(dht->runner, &hash, value, nullptr, nullptr, false);
	dht->library.dht_value_unref(value);
}

static struct dht_watch *start_watch(struct dht_port *port, const struct dht_key *key)
{
	struct dht *dht = get_dht(port);
	struct dht_watch *watch = NEW(struct dht_watch);

	watch->hash = make_infohash(key);
	watch->token = dht->library.dht_runner_listen(dht->runner, &watch->hash, enqueue_value,
						      nullptr, dht);
	return watch;
}

static void cancel_watch(struct dht_port *port, struct dht_watch *watch)
{
	struct dht *dht = get_dht(port);

	dht->library.dht_runner_cancel_listen(dht->runner, &watch->hash, watch->token);
	dht->library.dht_op_token_delete(watch->token);
	free(watch);
}

static uint64_t get_wall_clock_ns(struct dht_port *)
{
	return clock_read_ns(CLOCK_REALTIME);
}

/* A host name is left to OpenDHT, which resolves it on its own thread. */
static void ping_bootstrap_nodes(struct task *task)
{
	struct dht *dht = CONTAINER_OF(task, struct dht, ping_task);

	for (size_t i = 0; i < dht->config.bootstrap_count; i++) {
		const struct address *address = &dht->config.bootstraps[i];
		struct address_list list = {};

		if (address->kind != ADDRESS_HOSTNAME)
			free(address_resolve(address, &list));
		for (size_t j = 0; j < list.count; j++)
			dht->library.dht_runner_ping(dht->runner, &list.items[j].any,
						     list.items[j].size, nullptr, nullptr);
		free(list.items);
	}
	dht->ping_interval_ns *= 2;
	if (dht->ping_interval_ns < MAX_PING_INTERVAL_NS)
		task_wake_at(task, task_get_time(task) + dht->ping_interval_ns);
}

static void start_bootstrap(struct dht *dht)
{
	for (size_t i = 0; i < dht->config.bootstrap_count; i++) {
		const struct address *address = &dht->config.bootstraps[i];
		const char *host = address->kind == ADDRESS_LOOPBACK ? "127.0.0.1" : address->host;
		char *service = text_format("%u", address->port);

		dht->library.dht_runner_bootstrap(dht->runner, host, service);
		free(service);
	}
	task_wake_at(&dht->ping_task, task_get_time(&dht->ping_task) + dht->ping_interval_ns);
}

/* Returns 0, or an errno. OpenDHT's threads inherit a mask that blocks all signals. */
static int start_runner(struct dht *dht)
{
	struct key network_key =
		key_derive(&dht->config.key, "vpipe directory network", nullptr, 0);
	struct reader reader = reader_create(network_key.bytes, sizeof(network_key.bytes));
	dht_runner_config config;
	sigset_t all_signals, old_mask;

	dht->library.dht_runner_config_default(&config);
	/* Network 0 is the public one. */
	config.dht_config.node_config.network = reader_read_u32(&reader) | 1;
	config.threaded = true;
	config.peer_discovery = config.peer_publish = config.log = false;
	sigfillset(&all_signals);
	pthread_sigmask(SIG_SETMASK, &all_signals, &old_mask);
	dht->runner = dht->library.dht_runner_new();
	int error = dht->library.dht_runner_run_config(dht->runner, dht->config.port, &config);

	pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
	return error;
}

/*
 * A --via command would inherit the descriptors that OpenDHT opens. It does not report them, but
 * they are the lowest free ones.
 */
static int start_runner_cloexec(struct dht *dht)
{
	int free_fds[MAX_RUNNER_FDS], fd = 0;

	for (size_t i = 0; i < MAX_RUNNER_FDS; i++) {
		while (fcntl(fd, F_GETFD) >= 0)
			fd++;
		free_fds[i] = fd++;
	}
	int error = start_runner(dht);

	for (size_t i = 0; i < MAX_RUNNER_FDS; i++)
		fcntl(free_fds[i], F_SETFD, FD_CLOEXEC);
	return error;
}

struct dht_port *dht_open(struct event_loop *loop, const struct dht_config *config,
			  struct error **error)
{
	void *handle = dlopen("libopendht-c.so.2", RTLD_NOW);
	struct opendht *library = &(struct opendht){};
	bool is_loaded = handle OPENDHT_FUNCTIONS(SHARED_LIBRARY_LOAD_FUNCTION);

	if (!is_loaded) {
		*error = error_create(ERROR_SYSTEM,
				      "OpenDHT is needed (Debian's libopendht-c2): %s", dlerror());
		return nullptr;
	}
	struct dht *dht = NEW(struct dht);

	*dht = (struct dht){ .port = { put_value, start_watch, cancel_watch, get_wall_clock_ns },
			     .config = *config,
			     .loop = loop,
			     .library = *library,
			     .ping_interval_ns = MIN_PING_INTERVAL_NS,
			     .lock = PTHREAD_MUTEX_INITIALIZER };
	STAILQ_INIT(&dht->queue);
	task_init(&dht->ping_task, &loop->scheduler, ping_bootstrap_nodes);
	task_init(&dht->receive_task, &loop->scheduler, run_receive_task);
	ev_async_init(&dht->wakeup_event, handle_wakeup_event);
	ev_async_start(loop->ev_loop, &dht->wakeup_event);
	int error_code = start_runner_cloexec(dht);

	if (error_code) {
		/* OpenDHT gives ENOTCONN for any failure to bind. */
		*error = error_create(ERROR_SYSTEM, "cannot use UDP port %u: %s", config->port,
				      error_code == ENOTCONN ? "port in use or reserved"
							     : strerror(error_code));
		dht_close(&dht->port);
		return nullptr;
	}
	start_bootstrap(dht);
	return &dht->port;
}

void dht_close(struct dht_port *port)
{
	struct dht *dht = get_dht(port);

	dht->library.dht_runner_delete(dht->runner);
	ev_async_stop(dht->loop->ev_loop, &dht->wakeup_event);
	task_cancel(&dht->ping_task);
	task_cancel(&dht->receive_task);
	drain_queue(dht, nullptr);
	explicit_bzero(&dht->config.key, sizeof(dht->config.key));
	free(dht);
}
