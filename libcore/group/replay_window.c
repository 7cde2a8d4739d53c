#include "group/replay_window.h"

#include <stddef.h>

constexpr unsigned WORD_BITS = 64;

static size_t get_word_index(uint64_t sequence)
{
	return sequence % REPLAY_WINDOW_SIZE / WORD_BITS;
}

static uint64_t get_bit_mask(uint64_t sequence)
{
	return UINT64_C(1) << sequence % WORD_BITS;
}

bool replay_window_is_duplicate(const struct replay_window *window, uint64_t sequence)
{
	return sequence < window->end &&
	       (sequence + REPLAY_WINDOW_SIZE < window->end ||
		(window->bitmap[get_word_index(sequence)] & get_bit_mask(sequence)));
}

bool replay_window_test_and_set(struct replay_window *window, uint64_t sequence)
{
	if (replay_window_is_duplicate(window, sequence))
		return false;
	if (sequence >= window->end + REPLAY_WINDOW_SIZE)
		*window = (struct replay_window){ .end = sequence };
	for (; window->end <= sequence; window->end++)
		window->bitmap[get_word_index(window->end)] &= ~get_bit_mask(window->end);
	window->bitmap[get_word_index(sequence)] |= get_bit_mask(sequence);
	return true;
}
