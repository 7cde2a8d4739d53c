#include "cli/status_line.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/text.h"
#include "os/descriptor.h"

constexpr int DEFAULT_TERMINAL_WIDTH = 80;

/*
 * The programs coordinate through advisory locks on the terminal, which are released at exit. The
 * one that draws locks byte 0, and each one that inhibits drawing locks the byte at its pid.
 */
constexpr off_t DRAW_LOCK_OFFSET = 0;
constexpr off_t FIRST_PID_LOCK_OFFSET = 1;

static bool lock_byte(short type, off_t offset)
{
	struct flock lock = { .l_type = type, .l_start = offset, .l_len = 1 };

	return fcntl(STDERR_FILENO, F_SETLK, &lock) == 0;
}

static bool is_drawing_inhibited()
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = FIRST_PID_LOCK_OFFSET };

	return fcntl(STDERR_FILENO, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool is_foreground_canonical()
{
	const tcflag_t canonical_flags = ECHO | ICANON;
	struct termios modes;

	return tcgetpgrp(STDERR_FILENO) == getpgrp() && tcgetattr(STDERR_FILENO, &modes) == 0 &&
	       (modes.c_lflag & canonical_flags) == canonical_flags;
}

bool status_line_is_supported()
{
	const char *type = getenv("TERM");

	return isatty(STDERR_FILENO) && type && strcmp(type, "dumb") != 0;
}

bool status_line_acquire_terminal(struct status_line *line)
{
	if (is_foreground_canonical() && !is_drawing_inhibited() &&
	    lock_byte(F_WRLCK, DRAW_LOCK_OFFSET))
		return true;
	/* The cursor may have moved, so an erase could remove another program's output. */
	line->drawn_width = 0;
	lock_byte(F_UNLCK, DRAW_LOCK_OFFSET);
	return false;
}

void status_line_inhibit_drawing(struct status_line *line)
{
	status_line_erase_text(line);
	lock_byte(F_WRLCK, getpid());
}

static int get_terminal_width()
{
	struct winsize size;

	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_col == 0)
		return DEFAULT_TERMINAL_WIDTH;
	return size.ws_col;
}

int status_line_update_width(struct status_line *line)
{
	int width = get_terminal_width();

	line->is_resizing = line->width > 0 && width != line->width;
	line->width = width;
	return width;
}

/*
 * A narrower window may wrap the line into several rows. A backspace moves to the previous row in
 * tmux and screen, which rewrap, and has no effect in terminals that truncate the line.
 */
static void erase_wrapped_rows(const struct status_line *line, int width)
{
	for (int remaining_width = line->drawn_width; remaining_width > width;
	     remaining_width -= width)
		descriptor_write_stderr("\r\b");
	descriptor_write_stderr(line->drawn_width > width ? "\r\033[J" : "\r\033[K");
}

void status_line_draw_text(struct status_line *line, const char *text)
{
	/*
	 * During a resize the reported width lags, so the rows would be miscounted. A terminal that
	 * is stopped must not block the transfer.
	 */
	if (line->is_resizing || !descriptor_is_ready(STDERR_FILENO, POLLOUT))
		return;
	if (line->drawn_width > line->width)
		erase_wrapped_rows(line, line->width);

	char *row = text_format("\r%s", text);

	descriptor_write_stderr(row);
	free(row);
	line->drawn_width = line->width;
}

void status_line_erase_text(struct status_line *line)
{
	if (line->drawn_width > 0)
		erase_wrapped_rows(line, get_terminal_width());
	line->drawn_width = 0;
}
