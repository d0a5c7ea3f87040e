//! A convolution, as a product of the input's windows and the kernel, with its groups as the batch.

use greenroom_model::{ElementType, Result};

use super::windows::Window;
use super::{Importer, Site};
use crate::ir::{Contraction, Coordinate, Graph, Id, is_half};

impl<'m> Importer<'m> {
    pub(super) fn convolution(&mut self, site: &Site<'m>) -> Result<Id> {
        let ([input, kernel], attributes) = (site.operands()?, &site.attributes);
        let tf32 = self.allows_tf32(site)?;
        let graph = &mut self.graph;
        let order = |[first, spatial, last]: [&str; 3]| -> Result<Vec<usize>> {
            Ok([vec![attributes.size(first)?], attributes.sizes(spatial)?, vec![attributes.size(last)?]]
                .concat())
        };
        let input = graph.transpose(
            input,
            &order(["input_batch_dimension", "input_spatial_dimensions", "input_feature_dimension"])?,
        )?;
        let kernel_order = order([
            "kernel_input_feature_dimension",
            "kernel_spatial_dimensions",
            "kernel_output_feature_dimension",
        ])?;
        let kernel = graph.transpose(kernel, &kernel_order)?;
        let (input_dims, kernel_dims) = (graph.dims(input), graph.dims(kernel));
        ensure!(input_dims.len() == kernel_dims.len(), "its input and its kernel differ in rank");

        let spatial = input_dims.len() - 2;
        let (batch, features, outputs) = (input_dims[0], input_dims[spatial + 1], kernel_dims[spatial + 1]);
        let (batch_groups, feature_groups) =
            (attributes.size("batch_group_count")?, attributes.size("feature_group_count")?);
        let groups = batch_groups.max(feature_groups);
        let divides = batch_groups.min(feature_groups) == 1
            && batch.is_multiple_of(batch_groups)
            && outputs.is_multiple_of(groups)
            && Some(features) == kernel_dims[0].checked_mul(feature_groups);
        ensure!(
            divides,
            "{batch_groups} batch groups and {feature_groups} feature groups do not divide its operands"
        );

        let reversal = attributes.integers("window_reversal")?;
        let kernel = graph
            .reverse(kernel, &Vec::from_iter((1..=reversal.len()).filter(|dim| reversal[dim - 1] != 0)))?;
        let sizes = &kernel_dims[1..=spatial];
        let window = Window::read(site, sizes.to_vec(), ["lhs_dilation", "rhs_dilation"])?;
        let result_order =
            order(["output_batch_dimension", "output_spatial_dimensions", "output_feature_dimension"])?;
        // For each place in the kernel, the windows copy the input's features at each of the result's positions.
        let copied = (site.result()?.element_count() / outputs.max(1)).saturating_mul(features);
        let multiplied = (graph[input].count() / features.max(1)).saturating_mul(outputs);
        if groups == 1 && multiplied < copied / 4 && sizes.iter().any(|&size| size > 1) {
            let result =
                products_first(graph, [input, kernel], &window, site.result()?.element_type(), tf32)?;
            return graph.transpose_back(result, &result_order);
        }
        let kernel =
            graph.reshape(kernel, &[&kernel_dims[..=spatial], &[groups, outputs / groups]].concat())?;

        // Only one of the two kinds of group has more than one member, so they make one dimension.
        let split = [
            &[batch_groups, batch / batch_groups],
            &input_dims[1..=spatial],
            &[feature_groups, kernel_dims[0]],
        ]
        .concat();
        let input = graph.reshape(input, &split)?;
        let zero = graph.splat(graph[input].element(), 0, &[])?;
        let windows = window.among_four().over(graph, input, zero)?;
        let positions = graph[windows].dims()[2..2 + spatial].to_vec();
        let windows =
            graph.reshape(windows, &[&split[..2], &positions, &split[2 + spatial..], sizes].concat())?;
        let (group, single) = if batch_groups > 1 { (0, spatial + 2) } else { (spatial + 2, 0) };

        // The features of a place come last, where they lie side by side in the usual layout.
        let contraction = Contraction {
            batch: [vec![group, single], vec![spatial + 1, spatial + 3]],
            contracted: [
                (spatial + 4..2 * spatial + 4).chain([spatial + 3]).collect(),
                (1..=spatial).chain([0]).collect(),
            ],
            result: site.result()?.element_type(),
            tf32,
        };
        let kernel = graph.reshape(kernel, &[graph[kernel].dims(), &[1]].concat())?;
        let product = graph.dot([windows, kernel], &contraction)?;
        let product =
            graph.transpose(product, &Vec::from_iter((2..spatial + 3).chain([0, 1, spatial + 3])))?;
        let product = graph.reshape(product, &[&split[1..2], &positions, &[outputs]].concat())?;
        graph.transpose_back(product, &result_order)
    }
}

/// Multiplies each element of the input by the whole kernel, and then sums along the windows. That takes
/// far less memory where the result has fewer features, or the input is dilated, as in a stride's gradient.
///
/// The operands are `[batch, spatial.., features]` and `[features, spatial.., outputs]`.
fn products_first(
    graph: &mut Graph,
    operands: [Id; 2],
    window: &Window,
    result: ElementType,
    tf32: bool,
) -> Result<Id> {
    let spatial = window.sizes.len();
    let sum = if is_half(result) { ElementType::F32 } else { result };
    let contracted = [vec![spatial + 1], vec![0]];
    let products =
        graph.dot(operands, &Contraction { batch: Default::default(), contracted, result: sum, tf32 })?;

    let (mut edges, mut interior) = (vec![[0, 0]; 2 * spatial + 2], vec![0; 2 * spatial + 2]);
    for dim in 0..spatial {
        (edges[dim + 1], interior[dim + 1]) = (window.edges[dim], window.base_dilations[dim] - 1);
    }
    let zero = graph.splat(sum, 0, &[])?;
    let padded = graph.pad(products, zero, &edges, &interior)?;
    let own = graph.dims(padded);

    // The result's dimensions come first, and then the places in the kernel.
    let positions = (0..spatial).map(|dim| window.positions(dim, own[dim + 1]));
    let dims = Vec::from_iter([own[0]].into_iter().chain(positions).chain([own[2 * spatial + 1]]));
    let places = spatial + 2..2 * spatial + 2;
    let in_input = places.clone().enumerate().map(|(dim, place)| {
        Coordinate::default()
            .plus(dim + 1, window.strides[dim] as i64)
            .plus(place, window.dilations[dim] as i64)
    });
    let in_kernel = places.clone().chain([spatial + 1]).map(Coordinate::along);
    let coordinates = [Coordinate::along(0)].into_iter().chain(in_input).chain(in_kernel).collect();
    let terms = graph.view(padded, &[&dims[..], &window.sizes].concat(), coordinates, &[])?;
    let total = graph.sum(terms, &Vec::from_iter(places))?;
    graph.convert(total, result)
}

impl Window {
    /// The same window on a tensor with two more dimensions at each end.
    fn among_four(&self) -> Self {
        let widen = |own: &[usize]| [&[1, 1], own, &[1, 1]].concat();
        Self {
            sizes: widen(&self.sizes),
            strides: widen(&self.strides),
            edges: [&[[0, 0]; 2], &self.edges[..], &[[0, 0]; 2]].concat(),
            base_dilations: widen(&self.base_dilations),
            dilations: widen(&self.dilations),
        }
    }
}
