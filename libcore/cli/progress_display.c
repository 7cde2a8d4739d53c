#include "cli/progress_display.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "cli/progress_stats.h"
#include "cli/status_line.h"
#include "os/drain.h"

constexpr uint64_t REDRAW_INTERVAL_NS = 250 * MILLISECOND;
constexpr uint64_t STALL_THRESHOLD_NS = SECOND; /* idle time before the wait reason is shown */
constexpr uint64_t RATE_WINDOW_NS = 3 * SECOND; /* of the moving average */
constexpr size_t MAX_LOGGED_PIPES = 50;

enum progress_style {
	PROGRESS_OFF,
	PROGRESS_AUTO, /* drawn only while it cannot garble other output */
	PROGRESS_FORCED,
	PROGRESS_LOGGED, /* a new line each second */
};

struct progress_display {
	struct task task;
	struct transfer_table *transfers;
	struct progress_stats stats;
	struct progress_summary *summary; /* or nullptr */
	enum progress_style style;
	struct status_line line;
	bool has_data_flowed; /* through the other programs of the pipeline */
	size_t unread_bytes;  /* in stdout's pipe, at the last sample */
	uint64_t next_redraw_ns;

	/* Of all pipes together. */
	uint64_t transferred_bytes;
	double bytes_per_second;
	uint64_t last_sample_ns, last_activity_ns, active_since_ns;
};

static bool has_summary_bar(const struct progress_display *display)
{
	return display->summary && display->summary->get_bar;
}

/* The bar refers to `*text`, which the caller frees. */
static struct progress_bar get_total_bar(const struct progress_display *display, char **text)
{
	struct progress_summary *summary = display->summary;
	struct progress_bar bar = has_summary_bar(display)
					  ? summary->get_bar(summary)
					  : progress_stats_get_total(&display->stats);

	*text = summary ? summary->describe(summary) : progress_stats_format_label(&display->stats);
	if (has_summary_bar(display))
		bar.receiver_summary = *text;
	else
		bar.label = *text;
	return bar;
}

static bool is_pipe(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

/* Until data has flowed, an ssh in the pipeline or a child process may be showing a prompt. */
static bool is_prompt_possible(const struct progress_display *display)
{
	siginfo_t child;

	return !display->has_data_flowed &&
	       (is_pipe(STDIN_FILENO) || is_pipe(STDOUT_FILENO) ||
		waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0);
}

static void detect_data_flow(struct progress_display *display, uint64_t transferred_bytes)
{
	size_t unread_bytes = is_pipe(STDOUT_FILENO) ? drain_count_unread_bytes(STDOUT_FILENO) : 0;

	display->has_data_flowed =
		transferred_bytes > 0 &&
		(unread_bytes == 0 || (transferred_bytes > display->transferred_bytes &&
				       unread_bytes <= display->unread_bytes));
	display->unread_bytes = unread_bytes;
}

static uint64_t count_transferred_bytes(const struct progress_display *display)
{
	const struct transfer *transfer;
	uint64_t transferred_bytes = display->transfers->ended_bytes;

	if (has_summary_bar(display))
		return display->summary->get_bar(display->summary).transferred_bytes;
	TAILQ_FOREACH (transfer, &display->transfers->active, entry)
		transferred_bytes += transfer->pipe->dequeued.bytes;
	return transferred_bytes;
}

static void update_rate(struct progress_display *display, uint64_t now_ns)
{
	uint64_t transferred_bytes = count_transferred_bytes(display);

	if (!display->has_data_flowed)
		detect_data_flow(display, transferred_bytes);
	if (display->bytes_per_second == 0)
		display->active_since_ns = display->last_sample_ns;
	if (transferred_bytes > display->transferred_bytes)
		display->last_activity_ns = now_ns;

	double window_seconds =
		(double)MIN(display->last_sample_ns - display->active_since_ns, RATE_WINDOW_NS) /
		SECOND;
	double elapsed_seconds =
		(double)MAX(now_ns - display->last_sample_ns, MILLISECOND) / SECOND;

	display->bytes_per_second =
		(display->bytes_per_second * window_seconds +
		 (double)(transferred_bytes - MIN(transferred_bytes, display->transferred_bytes))) /
		(window_seconds + elapsed_seconds);
	if (now_ns - display->last_activity_ns >= RATE_WINDOW_NS)
		display->bytes_per_second = 0;
	display->transferred_bytes = transferred_bytes;
	display->last_sample_ns = now_ns;
}

static void log_progress(const struct progress_display *display, const struct progress_bar *bar)
{
	char *text = progress_bar_format_text(bar);

	log_error(display->transfers->log, "%s", text);
	free(text);
}

static void draw_progress(struct progress_display *display)
{
	char *label;
	struct progress_bar bar = get_total_bar(display, &label);

	bar.bytes_per_second = (uint64_t)display->bytes_per_second;
	if (display->style == PROGRESS_LOGGED) {
		log_progress(display, &bar);
	} else {
		if (display->transfers->active_count > 0 &&
		    !progress_stats_is_rate_limited(&display->stats) &&
		    display->last_sample_ns - display->last_activity_ns < STALL_THRESHOLD_NS)
			bar.wait_reason = nullptr;
		char *text =
			progress_bar_render_line(&bar, status_line_update_width(&display->line));

		status_line_draw_text(&display->line, text);
		free(text);
	}
	free(label);
}

static bool acquire_output(struct progress_display *display)
{
	bool has_own_output = has_summary_bar(display);

	if (display->style == PROGRESS_LOGGED)
		return true;
	if (has_own_output && display->summary->is_terminal_busy(display->summary))
		return false;
	return display->style == PROGRESS_FORCED ||
	       (!display->transfers->has_terminal_output &&
		(has_own_output || !is_prompt_possible(display)) &&
		status_line_acquire_terminal(&display->line));
}

static void progress_display_run_task(struct task *task)
{
	struct progress_display *display = CONTAINER_OF(task, struct progress_display, task);
	bool is_auto = display->style == PROGRESS_AUTO;

	/* Repeated, because closing any descriptor of the terminal releases our locks. */
	if (is_auto && display->transfers->has_terminal_output)
		status_line_inhibit_drawing(&display->line);
	if (!task_poll_deadline(task, display->next_redraw_ns))
		return;
	update_rate(display, task_get_time(task));
	if (acquire_output(display))
		draw_progress(display);
	display->next_redraw_ns = task_get_time(task) +
				  (display->style == PROGRESS_LOGGED ? SECOND : REDRAW_INTERVAL_NS);
	task_wake_at(task, display->next_redraw_ns);
}

/* A collector of logs gets one name from many nodes, so the label of such a pipe has its origin. */
static void log_pipe_progress(struct progress_display *display, const struct transfer *transfer)
{
	const struct pipe *pipe = transfer->pipe;
	struct progress_bar bar = progress_stats_get_pipe(&display->stats, transfer);
	char *label = text_copy(bar.label);

	if (pipe->needs_durability)
		text_append(&label, " from %s", pipe->info->origin.name);
	bar.label = label;
	log_progress(display, &bar);
	free(label);
}

void progress_display_log_status(struct progress_display *display)
{
	const struct transfer_table *transfers = display->transfers;
	const struct transfer *transfer;
	size_t logged_count = 0;
	char *label;
	struct progress_bar total = get_total_bar(display, &label);

	if (display->bytes_per_second > 0)
		total.bytes_per_second = (uint64_t)display->bytes_per_second;
	if (transfers->active_count > 1)
		total.wait_reason = nullptr;
	log_progress(display, &total);
	free(label);
	if (has_summary_bar(display))
		display->summary->log_details(display->summary);
	if (has_summary_bar(display) || transfers->active_count == 1)
		return;
	TAILQ_FOREACH (transfer, &transfers->active, entry) {
		if (logged_count++ == MAX_LOGGED_PIPES) {
			log_error(transfers->log, "and %zu more",
				  transfers->active_count - MAX_LOGGED_PIPES);
			return;
		}
		log_pipe_progress(display, transfer);
	}
}

static enum progress_style select_style(enum program_id program, const struct options *options)
{
	if (options->progress)
		return status_line_is_supported() ? PROGRESS_FORCED : PROGRESS_LOGGED;
	if (options->quiet || program == PROGRAM_RELAY || !status_line_is_supported())
		return PROGRESS_OFF;
	return PROGRESS_AUTO;
}

struct progress_display *progress_display_create(struct runtime *runtime, enum program_id program,
						 const struct options *options)
{
	struct progress_display *display = NEW(struct progress_display);
	uint64_t now_ns = runtime->loop.scheduler.now_ns;

	*display = (struct progress_display){
		.transfers = &runtime->engine.transfers,
		.style = select_style(program, options),
		.stats = { runtime, program, options },
		.next_redraw_ns = now_ns + SECOND,
		.last_sample_ns = now_ns,
		.last_activity_ns = now_ns,
	};
	task_init(&display->task, &runtime->loop.scheduler, progress_display_run_task);
	if (display->style != PROGRESS_OFF) {
		runtime->engine.transfers.display_task = &display->task;
		task_wake_at(&display->task, display->next_redraw_ns);
	}
	return display;
}

void progress_display_stop(struct progress_display *display)
{
	progress_display_erase_line(display);
	display->transfers->display_task = nullptr;
	task_cancel(&display->task);
}

void progress_display_destroy(struct progress_display *display)
{
	progress_display_stop(display);
	free(display);
}

void progress_display_set_summary(struct progress_display *display,
				  struct progress_summary *summary)
{
	display->summary = summary;
}

void progress_display_erase_line(struct progress_display *display)
{
	if (display)
		status_line_erase_text(&display->line);
}
