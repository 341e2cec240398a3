use fastrand::Rng;

use super::*;

/// In order.
type Model = Vec<(f64, Vec<u8>)>;

fn assert_same(index: &ScoreIndex, model: &Model, rng: &mut Rng) {
    let scored = |ranks: Range<usize>| model[ranks].iter().map(|(score, name)| (&name[..], *score));
    let end = rng.usize(..=model.len());
    assert_eq!(index.len(), model.len());
    for ranks in [0..model.len(), rng.usize(..=end)..end] {
        assert!(index.range(ranks.clone(), Direction::Rising).eq(scored(ranks.clone())));
        assert!(index.range(ranks.clone(), Direction::Falling).eq(scored(ranks).rev()));
    }
    let names_are_in_order = model.is_sorted_by_key(|(_, name)| name);
    for (rank, (name, score)) in scored(0..model.len()).enumerate().step_by(rng.usize(20..40)) {
        assert_eq!(index.rank(name), Some((rank, score)));
        let by_name = [Cut::BeforeName(name), Cut::AfterName(name), Cut::AfterName(&name[1..])];
        let by_score = [Cut::BeforeScore(score), Cut::AfterScore(score), Cut::START, Cut::END];
        for cut in by_name.into_iter().filter(|_| names_are_in_order && model.len() > 50).chain(by_score) {
            let expected = model.partition_point(|(score, name)| cut.comes_after((name, *score)));
            assert_eq!(index.count_before(cut), expected, "{cut:?}");
        }
    }
}

#[test]
fn an_index_behaves_like_a_sorted_vector() {
    let steps = if cfg!(miri) { 270 } else { 9000 };
    for (seed, distinct_scores) in [1, 4, 100_000].into_iter().enumerate() {
        let (mut rng, mut index, mut model) = (Rng::with_seed(seed as u64), ScoreIndex::default(), Model::new());
        for step in 0..steps {
            let name = format!("{:x>1$}", rng.u32(..1500), 30 * rng.usize(..2)).into_bytes();
            let old = model.iter().position(|(_, other)| *other == name).map(|rank| model.remove(rank).0);
            assert_eq!(index.score(&name), old);
            if rng.u8(..10) < if step < steps * 5 / 9 { 9 } else { 2 } {
                let new = (f64::from(rng.u32(..distinct_scores)), name);
                assert_eq!(index.update(&new.1, |_| Some(new.0)), old != Some(new.0));
                model.insert(model.partition_point(|other| *other < new), new);
            } else {
                assert_eq!(index.remove(&name), old.is_some());
            }
            if step % 100 == 0 {
                index.reallocate(rng.usize(..5));
            }
            if step % 250 == 0 {
                let start = rng.usize(..=model.len());
                let ranks = start..model.len().min(start + rng.usize(..200));
                index.remove_ranks(ranks.clone());
                model.drain(ranks);
                if step % 2000 == 0 {
                    index = index.clone();
                }
                assert_same(&index, &model, &mut rng);
            }
        }
        let copy = index.clone();
        index.remove_ranks(0..model.len());
        assert_same(&index, &Model::new(), &mut rng);
        assert_same(&copy, &model, &mut rng);
    }
}

#[test]
fn reallocation_moves_every_record() {
    let mut index = ScoreIndex::default();
    (0..5000_u32).for_each(|member| _ = index.update(&member.to_le_bytes(), |_| Some(member.into())));
    let addresses =
        |index: &ScoreIndex| index.range(0..5000, Direction::Rising).map(|(name, _)| name.as_ptr()).collect::<Vec<_>>();
    let before = addresses(&index);
    assert!((0..).take_while(|&piece| index.reallocate(piece)).count() > 3);
    assert!(before.iter().zip(addresses(&index)).all(|(old, new)| *old != new));
}
