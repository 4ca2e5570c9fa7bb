//! A bar for each layer that is under way. Where there is no terminal, a line for each that is done.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};
use qfaas_images::{Digest, Observer, Progress, Stage};

use crate::terminal;

const TEMPLATE: &str = "{prefix}  {msg:<11} [{bar:30}] {bytes}/{total_bytes}";

/// Dropping it clears them.
pub struct Bars(MultiProgress);

impl Bars {
    pub fn new() -> Self {
        Self(MultiProgress::new())
    }

    pub fn observer(&self) -> Observer {
        let (screen, bars) = (self.0.clone(), Mutex::new(HashMap::new()));
        Arc::new(move |progress| {
            if let Ok(mut bars) = bars.lock() {
                show(&screen, &mut bars, progress);
            }
        })
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        let _ = self.0.clear();
        terminal::flush();
    }
}

fn show(screen: &MultiProgress, bars: &mut HashMap<Digest, ProgressBar>, progress: Progress) {
    let Progress { layer, stage, done, total } = progress;
    let word = match stage {
        Stage::Waiting => "waiting",
        Stage::Downloading => "downloading",
        Stage::Unpacking => "unpacking",
        Stage::Done => "done",
        Stage::Cached => "cached",
    };
    if matches!(stage, Stage::Done | Stage::Cached) {
        if let Some(bar) = bars.remove(&layer) {
            bar.finish_and_clear();
            screen.remove(&bar);
        }
        let line = format!("{}  {word:<11} {}", layer.short(), HumanBytes(total));
        if screen.is_hidden() {
            terminal::complain(line);
        } else {
            let _ = screen.println(line);
        }
        return;
    }
    let bar = bars.entry(layer).or_insert_with(|| {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        screen.add(ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_prefix(layer.short()))
    });
    if bar.message() != word {
        bar.set_message(word);
    }
    bar.set_position(done);
}
