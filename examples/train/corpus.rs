//! A text as the classes that the network predicts.
//!
//! Each character is a class of its own, unless there are more than [`MOST_CLASSES`], as in Chinese.
//! Then rare characters share classes, and their frequencies tell them apart. That choice costs
//! nats too, and every reported loss includes them.

use std::cmp::Reverse;

use rand::{Rng, RngExt};

use crate::network::{BATCH, CONTEXT};

const MOST_CLASSES: usize = 256;

pub struct Corpus {
    characters: Vec<char>,
    /// Indexed by character.
    entries: Vec<Entry>,
    classes: Vec<Class>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    count: u32,
    class: u32,
}

#[derive(Default)]
struct Class {
    count: u32,
    members: Vec<char>,
}

pub struct Batch {
    /// For each example, the classes of the characters before its target.
    pub contexts: Vec<i32>,
    pub targets: Vec<i32>,
    /// The mean loss in picking each target from its class.
    pub loss_within_classes: f64,
}

impl Corpus {
    /// `text` is not empty.
    pub fn new(text: &str) -> Self {
        let characters: Vec<char> = text.chars().collect();
        let mut entries =
            vec![Entry::default(); characters.iter().max().map_or(0, |&last| last as usize + 1)];
        characters.iter().for_each(|&character| entries[character as usize].count += 1);
        let used = (0..).zip(&entries).filter(|(_, entry)| entry.count > 0);
        let mut alphabet: Vec<char> = used.filter_map(|(code, _)| char::from_u32(code)).collect();
        alphabet.sort_by_key(|&character| Reverse(entries[character as usize].count));

        // Each character joins the lightest class, so the commonest ones stay alone.
        let mut classes: Vec<Class> = alphabet.iter().take(MOST_CLASSES).map(|_| Class::default()).collect();
        for character in alphabet {
            let lightest = (0..classes.len()).min_by_key(|&class| classes[class].count).unwrap_or(0);
            let entry = &mut entries[character as usize];
            entry.class = lightest as u32;
            classes[lightest].count += entry.count;
            classes[lightest].members.push(character);
        }
        Self { characters, entries, classes }
    }

    pub fn character_count(&self) -> usize {
        self.characters.len()
    }

    pub fn class_count(&self) -> usize {
        self.classes.len()
    }

    /// The loss, in nats a character, of the best model that ignores context.
    pub fn unigram_entropy(&self) -> f64 {
        let total = self.characters.len() as f64;
        let counts = self.entries.iter().map(|entry| f64::from(entry.count)).filter(|&count| count > 0.0);
        counts.map(|count| count / total * (total / count).ln()).sum()
    }

    /// The classes before a position. The text wraps around, so even one character has a context.
    pub fn context(&self, position: usize) -> [i32; CONTEXT] {
        let start = position + (self.characters.len() - 1) * CONTEXT;
        std::array::from_fn(|offset| self.entry_at(start + offset).class as i32)
    }

    pub fn batch(&self, random: &mut impl Rng) -> Batch {
        let mut batch = Batch { contexts: Vec::new(), targets: Vec::new(), loss_within_classes: 0.0 };
        for _ in 0..BATCH {
            let position = random.random_range(0..self.characters.len());
            let Entry { count, class } = self.entry_at(position);
            batch.contexts.extend(self.context(position));
            batch.targets.push(class as i32);
            let odds = f64::from(self.classes[class as usize].count) / f64::from(count);
            batch.loss_within_classes += odds.ln() / BATCH as f64;
        }
        batch
    }

    /// Draws one of a class's characters, by their frequencies.
    pub fn character(&self, class: usize, random: &mut impl Rng) -> char {
        let members = &self.classes[class].members;
        let counts: Vec<_> =
            members.iter().map(|&member| f64::from(self.entries[member as usize].count)).collect();
        members[draw(&counts, random)]
    }

    fn entry_at(&self, position: usize) -> Entry {
        self.entries[self.characters[position % self.characters.len()] as usize]
    }
}

/// An index, drawn in proportion to its weight.
pub fn draw(weights: &[f64], random: &mut impl Rng) -> usize {
    let mut left = random.random::<f64>() * weights.iter().sum::<f64>();
    let is_drawn = |weight: &f64| {
        left -= weight;
        left < 0.0
    };
    weights.iter().position(is_drawn).unwrap_or(0)
}
