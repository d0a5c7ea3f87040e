//! GPT-2 as its paper gives it, in `f64` on the host.

use greenroom_gpt2::Checkpoint;

type Vector = Vec<f64>;

/// The logits after each token.
pub fn logits(checkpoint: &Checkpoint, tokens: &[u32]) -> Vec<Vector> {
    let (config, width) = (checkpoint.config(), checkpoint.config().width());
    let get = |name: &str, part: &str| -> Vector {
        checkpoint.values(&format!("{name}.{part}")).unwrap().into_iter().map(f64::from).collect()
    };
    let norm = |name: &str, rows: &[Vector]| -> Vec<Vector> {
        let (gain, shift) = (get(name, "weight"), get(name, "bias"));
        let one = |x: &Vector| {
            let mean = x.iter().sum::<f64>() / width as f64;
            let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
            let deviation = (variance + f64::from(config.epsilon)).sqrt();
            (0..width).map(|i| (x[i] - mean) / deviation * gain[i] + shift[i]).collect()
        };
        rows.iter().map(one).collect()
    };
    let linear = |name: &str, rows: &[Vector]| -> Vec<Vector> {
        let (weight, bias) = (get(name, "weight"), get(name, "bias"));
        let one = |x: &Vector| {
            x.iter().zip(weight.chunks(bias.len())).fold(bias.clone(), |sum, (&x, row)| add(sum, x, row))
        };
        rows.iter().map(one).collect()
    };

    let (by_token, by_position) = (get("wte", "weight"), get("wpe", "weight"));
    let embed =
        |(&token, position): (&u32, &[f64])| add(position.to_vec(), 1.0, &by_token[token as usize * width..]);
    let mut stream: Vec<_> = tokens.iter().zip(by_position.chunks(width)).map(embed).collect();
    let residual = |stream: Vec<Vector>, more: Vec<Vector>| {
        stream.into_iter().zip(more).map(|(x, more)| add(x, 1.0, &more)).collect()
    };
    for layer in 0..config.layers {
        let name = |part| format!("h.{layer}.{part}");
        let qkv = linear(&name("attn.c_attn"), &norm(&name("ln_1"), &stream));
        let attended: Vec<_> = (1..=tokens.len()).map(|seen| attend(&qkv[..seen], width)).collect();
        stream = residual(stream, linear(&name("attn.c_proj"), &attended));
        let mut hidden = linear(&name("mlp.c_fc"), &norm(&name("ln_2"), &stream));
        for x in hidden.iter_mut().flatten() {
            *x *= 0.5 + 0.5 * ((2.0 / std::f64::consts::PI).sqrt() * (*x + 0.044715 * x.powi(3))).tanh();
        }
        stream = residual(stream, linear(&name("mlp.c_proj"), &hidden));
    }
    norm("ln_f", &stream).iter().map(|x| by_token.chunks(width).map(|row| dot(row, x)).collect()).collect()
}

/// What the last of `qkv` attends to, head by head.
fn attend(qkv: &[Vector], width: usize) -> Vector {
    let head = |start: usize| {
        let query = &qkv[qkv.len() - 1][start..start + 64];
        let scores: Vector = qkv.iter().map(|row| dot(query, &row[width + start..]) / 8.0).collect();
        let mixed = softmax(&scores).into_iter().zip(qkv);
        mixed.fold(vec![0.0; 64], |sum, (share, row)| add(sum, share, &row[2 * width + start..]))
    };
    (0..width).step_by(64).flat_map(head).collect()
}

pub fn softmax(scores: &[f64]) -> Vector {
    let total: f64 = scores.iter().map(|score| score.exp()).sum();
    scores.iter().map(|score| score.exp() / total).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(mut sum: Vector, scale: f64, values: &[f64]) -> Vector {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
    sum
}
