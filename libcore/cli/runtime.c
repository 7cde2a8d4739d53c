#include "cli/runtime.h"

#include <signal.h>
#include <unistd.h>

#include "base/memory.h"
#include "os/child.h"
#include "os/fsync_batch.h"
#include "os/splice_cache.h"
#include "os/spool.h"
#include "transport/pcap_writer.h"

constexpr size_t MAX_COMMITTING_FILES = 4096;
constexpr size_t MAX_SINK_COMMANDS = 1024;
constexpr size_t FDS_PER_PERMIT = 8;
constexpr uint64_t SPOOL_MEMORY_DIVISOR = 4; /* the spool keeps 1/4 of --memory off the disk */
constexpr unsigned MAX_DISK_THREADS = 4;
constexpr unsigned MAX_FLUSH_THREADS = 8;
constexpr unsigned MAX_RESOLVER_THREADS = 16;

void runtime_configure_process()
{
	struct rlimit fd_limit;

	/* The write then fails with EPIPE or EFBIG, which can be reported. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (getrlimit(RLIMIT_NOFILE, &fd_limit) == 0) {
		fd_limit.rlim_cur = fd_limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &fd_limit);
	}
	memory_tune_heap();
}

static size_t compute_permit_count(size_t max_count)
{
	return CLAMP((size_t)getdtablesize() / FDS_PER_PERMIT, 1, max_count);
}

static void init_sink_context(struct runtime *runtime, const struct options *options)
{
	struct sink_context *sinks = &runtime->sinks;
	struct thread_pool *disk_pool = runtime->sources.disk_pool;

	*sinks = (struct sink_context){
		.engine = &runtime->engine,
		.sources = &runtime->sources,
		.spawner = runtime->sources.spawner,
		.splice_cache = runtime->sources.splice_cache,
		.deliveries.engine = &runtime->engine,
		.deliveries.spool = spool_create(disk_pool, options->spool_bytes,
						 options->memory_bytes / SPOOL_MEMORY_DIVISOR),
		.deliveries.retries = retry_tracker_create(),
		.fsync_batch = fsync_batch_create(&runtime->loop.scheduler, disk_pool),
		.disk_pool = disk_pool,
		.flush_pool = thread_pool_create(&runtime->loop, MAX_FLUSH_THREADS),
		.resolver_pool = runtime->transports.resolver_pool,
		.is_persistent = options->keep,
	};
	task_semaphore_init(&sinks->commit_semaphore, compute_permit_count(MAX_COMMITTING_FILES));
	task_semaphore_init(&sinks->log_file_semaphore, compute_permit_count(SIZE_MAX));
	task_semaphore_init(&sinks->flush_semaphore, compute_permit_count(MAX_FLUSH_THREADS));
	task_semaphore_init(&sinks->command_semaphore, compute_permit_count(MAX_SINK_COMMANDS));
}

bool runtime_init(struct runtime *runtime, const struct options *options, struct log *log,
		  struct node node)
{
	struct event_loop *loop = &runtime->loop;
	struct rlimit inherited_fd_limit = {};

	getrlimit(RLIMIT_NOFILE, &inherited_fd_limit);
	runtime_configure_process();
	if (!event_loop_init(loop))
		return false;
	struct cleanup_process *cleanup_process = cleanup_process_create(loop, log);
	struct child_spawner *spawner =
		child_spawner_create(loop, log, cleanup_process, inherited_fd_limit);
	struct splice_cache *splice_cache = splice_cache_create();

	runtime->engine = (struct engine_context){ .scheduler = &loop->scheduler,
						   .log = log,
						   .node = node,
						   .limits = options->limits,
						   .memory.max_bytes = options->memory_bytes,
						   .uuid_seed = id_generate_random(),
						   .rate_limiter.rate = options->rate };
	engine_context_init(&runtime->engine);
	runtime->sources = (struct source_context){
		.engine = &runtime->engine,
		.spawner = spawner,
		.cleanup_process = cleanup_process,
		.splice_cache = splice_cache,
		.listen_prefetch = &runtime->transports.listen_prefetch,
		.disk_pool = thread_pool_create(loop, MAX_DISK_THREADS),
	};
	runtime->transports = (struct transport_context){
		.engine = &runtime->engine,
		.spawner = spawner,
		.cleanup_process = cleanup_process,
		.splice_cache = splice_cache,
		.resolver_pool = thread_pool_create(loop, MAX_RESOLVER_THREADS),
	};
	init_sink_context(runtime, options);
	return true;
}

void runtime_clear(struct runtime *runtime)
{
	struct sink_context *sinks = &runtime->sinks;

	switch_clear(&runtime->engine.pipe_switch);
	thread_pool_destroy(sinks->disk_pool);
	thread_pool_destroy(sinks->flush_pool);
	thread_pool_destroy(sinks->resolver_pool);
	fsync_batch_destroy(sinks->fsync_batch);
	spool_destroy(sinks->deliveries.spool);
	retry_tracker_destroy(sinks->deliveries.retries);
	splice_cache_destroy(sinks->splice_cache);
	free(sinks->spawner);
	cleanup_process_destroy(runtime->transports.cleanup_process);
	pcap_writer_close(runtime->transports.pcap_writer);
	event_loop_clear(&runtime->loop);
}
