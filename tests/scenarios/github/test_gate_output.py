from tests.support.world import LABEL


def test_no_piece_of_a_token_that_the_gate_prints_reaches_github(world):
    piece = "Zq7Kx9Wv3Jm5"
    # Lines of many lengths, so that one of the cuts falls inside the token.
    leak = f"""p=$(echo {piece[::-1]} | rev); token=ghs_1234_$p.$p.$p.$p.$p.$p.$p.$p
        for n in $(seq 0 40 900); do printf "FAIL %${{n}}s\\033[31m%s\\033[0m%300s.\\n" '' $token ''; done; exit 1"""
    world.create({"check.sh": leak})
    pull = world.open_pull(labels=[LABEL])

    world.settle()

    check = pull.check("Singular")
    for text in (pull.comments[0].body, f"{check.title}\n{check.summary}\n{check.text}"):
        assert "[redacted]" in text
        assert not any(piece[start : start + 5] in text for start in range(8))
