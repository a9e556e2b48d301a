"""Other libraries, run on the same rows as whobenefits and scored by the same code.

    case = load_acic_case(data_directory, 1)
    selected_mask = select_best_leaf(get_peer_result("econml", case), min_share=0.05)
    compute_true_effect(case.data, selected_mask)

`python -m benchmarks.peers DATA_DIRECTORY` fills the cache and prints the peers' scores.
"""
