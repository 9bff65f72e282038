"""Files as a failed download or a careless edit leaves them."""

from hypothesis import strategies as st


def damaged(data, content):
    position = data.draw(st.integers(0, len(content)))
    cut = data.draw(st.sampled_from([0, 1, 50, len(content)]))
    return content[:position] + data.draw(st.binary(max_size=4)) + content[position + cut :]
