//! The one test of a batch. It begins and ends with the process, so its set-up counts as its own.

use crate::supervise::harness::{News, Said};

pub struct Lone {
    test: String,
    is_announced: bool,
    /// The last case that began. Under `--name`, the test has another name.
    pub case: Option<String>,
    /// A failure in any repetition stands.
    pub said: Option<Said>,
}

impl Lone {
    pub fn new(test: &str) -> Self {
        Self {
            test: test.into(),
            is_announced: false,
            case: None,
            said: None,
        }
    }

    /// Moves what has been `heard` to `news`, less what a lone test keeps for its end.
    pub fn pass_on(lone: Option<&mut Self>, heard: &mut Vec<News>, news: &mut Vec<News>) {
        let Some(lone) = lone else {
            return news.append(heard);
        };
        if !std::mem::replace(&mut lone.is_announced, true) {
            news.push(News::Started(lone.test.clone()));
        }
        for item in heard.drain(..) {
            match item {
                News::Started(case) => lone.case = Some(case),
                News::Ended { said, .. } | News::Cleared(said)
                    if lone.said != Some(Said::Failed) =>
                {
                    lone.said = Some(said)
                }
                News::Show(_) => news.push(item),
                _ => {}
            }
        }
    }

    pub fn end(self) -> Option<News> {
        Some(News::Ended {
            test: self.test,
            said: self.said?,
            label: self.case,
        })
    }
}
