//! A model checker for one shared object. Extensions join and leave it in every order, and the controller may restart
//! between any two moves. The real fleet decides who may join and who inherits.

use std::collections::HashSet;

use crate::decide::base::object::ObjectKey;
use crate::decide::fleet::Fleet;
use crate::decide::record::tests::installed;

const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Absent,
    Holding,
    /// It is being deleted, and has not looked at the object yet.
    Leaving,
    /// It has found no heir, and is about to delete the object.
    Last,
    /// Only its record is left.
    Done,
    Gone,
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Advance(usize),
    Restart,
}

struct Cluster {
    fleet: Fleet,
    stages: Vec<Stage>,
    /// The extension that the object's labels name, while it exists.
    writer: Option<String>,
}

impl Cluster {
    fn after(extensions: usize, moves: &[Move]) -> Self {
        let mut cluster = Self { fleet: Fleet::default(), stages: vec![Stage::Absent; extensions], writer: None };
        for next in moves {
            match *next {
                Move::Advance(index) => cluster.stages[index] = cluster.advance(NAMES[index], cluster.stages[index]),
                Move::Restart => cluster.restart(),
            }
        }
        cluster
    }

    fn enter(&mut self, name: &str) {
        let mut record = installed("1.0.0");
        record.inventory.aim_at([ObjectKey::crd("shared")]);
        self.fleet.enter(name, Some(&record));
    }

    fn advance(&mut self, name: &str, stage: Stage) -> Stage {
        let keys = [ObjectKey::crd("shared")];
        let is_writer = self.writer.as_deref() == Some(name);
        match stage {
            Stage::Absent if self.fleet.claim(name, &keys, &self.fleet.holders(name, &keys)).is_err() => Stage::Absent,
            Stage::Absent => {
                self.enter(name);
                self.writer.get_or_insert_with(|| name.to_owned());
                Stage::Holding
            }
            Stage::Holding => Stage::Leaving,
            Stage::Leaving => match self.fleet.heir(name, &keys[0]) {
                Some(heir) => {
                    self.writer = if is_writer { Some(heir) } else { self.writer.take() };
                    self.fleet.let_go(name, &keys[0]);
                    Stage::Done
                }
                None => Stage::Last,
            },
            Stage::Last => {
                self.writer.take_if(|_| is_writer);
                Stage::Done
            }
            Stage::Done | Stage::Gone => {
                self.fleet.enter(name, None);
                Stage::Gone
            }
        }
    }

    /// The fleet is read from the records again, and each removal starts over.
    fn restart(&mut self) {
        self.fleet = Fleet::default();
        for (index, stage) in self.stages.clone().into_iter().enumerate() {
            if !matches!(stage, Stage::Absent | Stage::Gone) {
                self.enter(NAMES[index]);
                self.stages[index] = if stage == Stage::Holding { stage } else { Stage::Leaving };
            }
        }
    }
}

#[test]
fn a_shared_object_exists_exactly_as_long_as_it_has_a_holder() {
    for extensions in [2, 3] {
        let (mut seen, mut open) = (HashSet::new(), vec![Vec::new()]);
        while let Some(moves) = open.pop() {
            let mut cluster = Cluster::after(extensions, &moves);
            let keys = [ObjectKey::crd("shared")];
            let claims = Vec::from_iter(cluster.fleet.others("", &keys[0]).map(str::to_owned));
            let is_open = cluster.fleet.claim("new", &keys, &cluster.fleet.holders("new", &keys)).is_ok();
            let Cluster { stages, writer, .. } = cluster;
            assert!(writer.is_some() || !stages.contains(&Stage::Holding), "removed under a holder: {moves:?}");
            assert!(writer.is_none() || stages.iter().any(|it| *it != Stage::Gone), "left behind: {moves:?}");
            if seen.insert((stages, writer, claims, is_open)) {
                let all = (0..extensions).map(Move::Advance).chain([Move::Restart]);
                open.extend(all.map(|next| [&moves[..], &[next]].concat()));
            }
        }
        println!("{} states of {extensions} holders", seen.len());
    }
}
